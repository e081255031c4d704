"""The plans whose faults strike a process at a point of its step."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from unscathed.core.faults.fault import Faults
from unscathed.core.faults.kinds import FAULT_KINDS
from unscathed.harness.search.checking.moments import Moments, a_few_of_each, spread

# An error leaves other things undone in the forward pass, the backward pass and after the update.
_POINTS = {
    "exception": ("step_start", "before_allreduce", "optimizer_step"),
    "out_of_memory": ("step_start", "backward"),
    "nan": ("step_start",),
}


def kills_after_saves(at: Moments) -> Iterator[Faults]:
    return ((at.after(save),) for save in [*spread(at.saves), *at.side_saves])


def two_kills(at: Moments) -> Iterator[Faults]:
    pairs = list(itertools.pairwise(at.saves))
    for first, second in [*pairs[:1], *spread(pairs[1:])][:4]:
        yield at.after(first), at.after(second, resumed_at=first.position)
    first = at.saves[0]
    yield at.after(first), at.at_point("kill", "optimizer_step", 1, resumed_at=first.position)
    for first, second in pairs[:1]:
        # A resumed job may not know which files the one before it has left.
        for cell, event in a_few_of_each(at.sure_events(second.events)):
            if event.position:
                fault = at.in_save("kill", second, cell, event)
                yield at.after(first), replace(fault, updates=event.position - first.position)


def kills_at_other_steps(at: Moments) -> Iterator[Faults]:
    yield (at.at_point("kill", "optimizer_step", at.end),)
    yield (at.at_point("kill", "optimizer_step", 1),)
    yield (at.at_point("kill", "step_start", at.saves[0].position),)


def kills_of_other_ranks(at: Moments) -> Iterator[Faults]:
    return ((at.after(spread(at.saves)[0], place),) for place in reversed(at.other_places))


def kills_at_named_points(at: Moments, near: int | None = None) -> Iterator[Faults]:
    near = at.saves[len(at.saves) // 2].position if near is None else near
    for place, process in at.baseline.processes.items():
        for name, positions in process.points.items():
            position = min(positions, key=lambda other: (other < near, abs(other - near)))
            kill = at.at_point("kill", "step_start", position, place)
            yield (replace(kill, point=name, named=True),)


def requests_to_stop(at: Moments, kind: str) -> Iterator[Faults]:
    for point in ("step_start", "optimizer_step"):
        yield (at.at_point(kind, point, at.midway),)
    for place in [*at.other_places[-1:], at.first_place] if at.other_places else ():
        yield (replace(at.at_point(kind, "step_start", at.midway, place), ranks="one"),)
    writes = [(cell, event) for cell, event in at.main_save.events if event.op == "write"]
    for cell, event in writes[-1:]:
        yield (at.in_save(kind, at.main_save, cell, event),)


def faults_in_a_step(at: Moments, kind: str) -> Iterator[Faults]:
    """For any kind that strikes one rank."""
    points = _POINTS.get(kind, ("before_allreduce",))
    for point in points:
        yield (at.at_point(kind, point, at.midway),)
    # Its peers may save as they fail, and rank 0 is the one that most often writes.
    for place in at.other_places[-1:]:
        yield (at.at_point(kind, points[0], at.midway, place),)
    if FAULT_KINDS[kind].corrupts and at.saves[1:]:
        # The job saves right after this step, whether it has noticed or not.
        yield (at.at_point(kind, points[0], at.saves[-1].position - 1),)


def of_healing(at: Moments) -> dict[str, Iterator[Faults]]:
    # Early, so that the survivors have steps left in which the lost replica can join.
    early, places = max(at.end // 4, 1), list(reversed(at.baseline.processes))
    between = [at.at_point("kill", "optimizer_step", early, place) for place in places]
    again = [at.at_point("kill", "optimizer_step", 2, place, early) for place in places]
    return {
        "kills between steps": ((kill,) for kill in between),
        "kills inside a step": ((at.at_point("kill", "step_start", early, p),) for p in places),
        "two kills with a heal between": zip(between, again, strict=True),
        "kills at the job's points": kills_at_named_points(at, early),
    }
