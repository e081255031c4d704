"""What judging one trial finds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from unscathed.comparison.trials.trial import Place, Trial
from unscathed.comparison.trials.values import describe, name_of, of_part, part_of
from unscathed.core.record.result import Divergence

_PARTS = {"samples": "inputs", "metrics": "other"}
# Each of these can make the later ones differ.
_ORDER = (
    *("weights", "optimizer", "scheduler", "lr", "other", "rng", "inputs", "samples"),
    *("buffers", "gradients", "metrics"),
)


@dataclass(frozen=True)
class Flaw:
    check: str
    # Flaws with one check and one kind are reported as one.
    kind: str
    message: str
    divergence: Divergence | None = None
    verdict: Literal["fail", "inconclusive"] = "fail"


@dataclass
class Judgement:
    flaw: Flaw | None = None
    # Whether a restarted process went on from saved state, and was compared.
    resumed: bool = False
    rounded: bool = False
    samples_lost: int | None = None
    caveats: Collection[str] = ()


def diverged(check: str, at: Divergence, context: str) -> Flaw:
    message = f"step {at.step}, {context}: {at.part} {at.name} {at.description}"
    return Flaw(check, at.part, message, at.model_copy(update={"context": context}))


def bad_end(trial: Trial) -> Flaw | None:
    if not (launch := trial.bad_end):
        return None
    if not trial.fired:
        message = f"before any fault, the job {launch.message}"
        return Flaw("recovered", "unstable", message, verdict="inconclusive")
    what = "crashed" if launch.outcome == "crashed" else "never ended"
    return Flaw("recovered", what, f"the resume {what}: the job {launch.message}")


def divergence_at(
    step: int,
    place: Place,
    keys: Sequence[str],
    expected: Mapping[str, str],
    found: Mapping[str, str],
    remark: str = "",
) -> Divergence:
    """Names the first of `keys` in the most telling part."""
    part = min(map(part_of, keys), key=lambda p: _ORDER.index(p) if p in _ORDER else len(_ORDER))
    key, *others = of_part(keys, part)
    shown: Any = _PARTS.get(part, part if part in _ORDER else "other")
    more = f"; {len(others)} more like it" if others else ""
    return Divergence(
        step=step,
        cell=place[0],
        rank=place[1],
        part=shown,
        name=name_of(key),
        phase="",
        context="",
        description=describe(expected.get(key), found.get(key)) + remark + more,
        equal=(),
    )
