"""Where a run's processes have been, and in which role."""

from collections.abc import Sequence

from unscathed.core.record.events import AnyEvent, Fired, Outcome, Reached
from unscathed.core.record.plan import PlannedPhase
from unscathed.faults.planning import Visit

_ROLES = {"heal_send": "donor", "heal_receive": "joiner"}


def visits_in(events: Sequence[AnyEvent], end_step: int) -> list[Visit]:
    reached = [e for e in events if isinstance(e, Reached) and e.step < end_step]
    roles = {
        (event.step, event.attempt, event.cell): _ROLES[point]
        for event in reached
        for point in _ROLES.keys() & event.points
    }
    visits = set()
    for e in reached:
        for point in e.points:
            if e.engine is None:
                role = roles.get((e.step, e.attempt, e.cell), "member")
                visits.add(Visit(e.step, e.attempt, point, role, e.cell, e.rank))
            elif point != "step_start":
                visits.add(Visit(e.step, 0, point, "engine", e.engine, 0))
    return sorted(visits)


def visits_after_the_fault(
    events: Sequence[AnyEvent], phase: PlannedPhase, cells: int
) -> tuple[list[Visit], list[Visit]]:
    """Those of the recovery, which ends with a commit on all cells, and those after it."""
    fault = phase.faults[0]
    later = events[next(at for at, event in enumerate(events) if isinstance(event, Fired)) :]
    tries = set()
    for event in later:
        if isinstance(event, Outcome) and (event.step, event.attempt) != (fault.step, 0):
            tries.add((event.step, event.attempt))
            if event.event != "abort" and len(event.cells) == cells and event.step >= fault.step:
                break
    recovery, after = list[Visit](), list[Visit]()
    for visit in visits_in(later, phase.end_step):
        # What the others reach in the very try that was struck is a race.
        if visit.role == "engine" or (visit.step, visit.attempt) != (fault.step, 0):
            (recovery if (visit.step, visit.attempt) in tries else after).append(visit)
    return recovery, after
