"""The plans that are simpler than a failing one, for the shrinker."""

from collections.abc import Iterator

from unscathed.comparison.history import Baseline
from unscathed.core.record.search import Trigger
from unscathed.harness.search.checking.planner import Faults


def simpler_triggers(baseline: Baseline, triggers: Faults) -> Iterator[Faults]:
    """Fewer faults, then plain kills, then an earlier step."""
    if len(triggers) > 1:
        yield triggers[:-1]
        yield (_counted_from_the_start(baseline, triggers[-1]),)
    for at, trigger in enumerate(triggers):
        kill = trigger.model_copy(update={"kind": "kill", "size": None})
        yield (*triggers[:at], kill, *triggers[at + 1 :])
    first = triggers[0]
    for save in baseline.saves[:1] if len(triggers) == 1 else ():
        if first.op or first.named or baseline.step(save.position) < first.step:
            step, position = baseline.step(save.position), save.position + 1
            kill = Trigger(kind="kill", point="optimizer_step", step=step, position=position)
            yield (kill.model_copy(update={"cell": first.cell, "rank": first.rank}),)


def _counted_from_the_start(baseline: Baseline, trigger: Trigger) -> Trigger:
    """A second fault counts its updates from the resume."""
    if trigger.position is None:
        return trigger
    before = next(p for p in range(baseline.updates + 1) if baseline.step(p) >= trigger.step)
    return trigger.model_copy(update={"position": before + (trigger.point == "optimizer_step")})
