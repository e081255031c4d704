"""The plans whose faults strike a process at a point of its step."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from unscathed.core.faults.fault import Faults
from unscathed.core.faults.kinds import FAULT_KINDS
from unscathed.harness.search.checking.moments import Moments, a_few_of_each, spread

# An error leaves other things undone in the forward pass, the backward pass and after the update.
POINTS_OF_KIND = {
    "exception": ("step_start", "before_allreduce", "optimizer_step"),
    "out_of_memory": ("step_start", "backward"),
    "nan": ("step_start",),
}


BRIEF_PARTITION_S = 2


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


def resizes(at: Moments, size: int) -> Iterator[Faults]:
    """After the first save, which leaves the most steps to compare, and after two others."""
    for save in [*at.saves[:1], *spread(at.saves[1:])][:3]:
        yield (replace(at.after(save), kind="resize", to=size),)


def two_resizes(at: Moments, sizes: Sequence[int]) -> Iterator[Faults]:
    """What each other size saves is resumed on the next one, and on the first."""
    onward = itertools.pairwise(sizes[1:])
    for first, second in list(itertools.pairwise(at.saves))[:1]:
        for size, then in dict.fromkeys([*onward, *((size, sizes[0]) for size in sizes[1:])]):
            again = at.after(second, resumed_at=first.position)
            yield (
                replace(at.after(first), kind="resize", to=size),
                replace(again, kind="resize", to=then),
            )


def lost_nodes(at: Moments) -> Iterator[Faults]:
    """The last node and the first, which most often has the rendezvous and writes the saves."""
    for place in at.ends_of_the_nodes:
        yield (replace(at.after(at.saves[0], place), kind="node_loss"),)
    yield (at.at_point("node_loss", "before_allreduce", at.midway, at.ends_of_the_nodes[0]),)


def partitions(at: Moments) -> Iterator[Faults]:
    """Early, so that both sides would have saves left to make."""
    position = min(at.saves[0].position + 1, at.end - 1)
    cuts = [at.at_point("partition", "step_start", position, p) for p in at.ends_of_the_nodes]
    yield (cuts[0],)
    yield (replace(cuts[0], seconds=BRIEF_PARTITION_S),)
    yield from ((cut,) for cut in cuts[1:])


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
    points = POINTS_OF_KIND.get(kind, ("before_allreduce",))
    for point in points:
        yield (at.at_point(kind, point, at.midway),)
    # Its peers may save as they fail, and rank 0 is the one that most often writes.
    for place in at.other_places[-1:]:
        yield (at.at_point(kind, points[0], at.midway, place),)
    if FAULT_KINDS[kind].corrupts and at.saves[1:]:
        # The job saves right after this step, whether it has noticed or not.
        yield (at.at_point(kind, points[0], at.saves[-1].position - 1),)
