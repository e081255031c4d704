"""What judging one trial finds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.inferred.values import describe, name_of, of_part, part_of
from unscathed.core.record.result import Divergence

FILES = "files"
"""The kind of a flaw that is a wrong value in a file."""
STALE = "stale"
"""That of a save which holds an earlier step's state."""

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
    # Whether a job that differs from itself now and then could show it with no bug.
    may_be_chance: bool = False


@dataclass
class Judgement:
    flaw: Flaw | None = None
    # Whether a restarted process went on from saved state, and was compared.
    resumed: bool = False
    # The position at which the first restart went on.
    resumed_at: int | None = None
    # Whether a restart had a finished save to lose.
    had_finished_save: bool = False
    # The control that has yet to be run, to settle a doubt.
    wanted_control: str | None = None
    samples_lost: int | None = None
    caveats: Collection[str] = ()


def diverged(
    check: str, at: Divergence, context: str, *, kind: str = "", may_be_chance: bool = False
) -> Flaw:
    message = f"step {at.step}, {context}: {at.part} {at.name} {at.description}"
    at = at.model_copy(update={"context": context})
    return Flaw(check, kind or at.part, message, at, may_be_chance=may_be_chance)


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
