"""The plans that are simpler than a failing one, for the shrinker."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from unscathed.comparison.history import Baseline
from unscathed.core.faults.fault import Fault, Faults


def simpler_plans(baseline: Baseline, faults: Faults) -> Iterator[Faults]:
    """Fewer faults, then plain kills, then an earlier step."""
    if len(faults) > 1:
        yield faults[:-1]
        if faults[-1].updates != 0 and not faults[-1].to:
            yield (_counted_from_the_start(baseline, faults[-1]),)
    for at, fault in enumerate(faults):
        if fault.nth is not None or not fault.op:
            yield (*faults[:at], _as_a_kill(fault), *faults[at + 1 :])
    first = faults[0]
    for save in baseline.saves[:1] if len(faults) == 1 else ():
        if first.op or first.named or baseline.step(save.position) < first.step:
            when: dict[str, Any] = {
                "step": baseline.step(save.position),
                "updates": save.position + 1,
            }
            who: dict[str, Any] = {"cell": first.cell, "rank": first.rank}
            yield (Fault("kill", point="optimizer_step", waits=save.in_background, **who, **when),)


def _as_a_kill(fault: Fault) -> Fault:
    moment = ("step", "point", "named", "cell", "rank", "updates", "op", "nth", "waits")
    kill = Fault("kill", **{key: getattr(fault, key) for key in moment})
    return replace(
        kill,
        path=fault.path if fault.op else None,
        ranks=fault.ranks if fault.traits.kills else None,
    )


def _counted_from_the_start(baseline: Baseline, fault: Fault) -> Fault:
    """A second fault as a first one. It no longer counts its updates from a resume."""
    if fault.updates is None:
        return fault
    follows_its_update = fault.point in ("optimizer_step", "save")
    return replace(fault, updates=baseline.first_position(fault.step + follows_its_update))
