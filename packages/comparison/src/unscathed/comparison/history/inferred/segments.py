"""A trial's segments: one for each start of the job, placed among the baseline's steps."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.locating import locate, locate_resized
from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.saves import saves_of
from unscathed.comparison.history.inferred.trial import Start, Trial, world_of


class Segment(NamedTuple):
    """The processes of one start, and the position at which they went on."""

    start: Start
    position: int
    # Updates made before the checkpoint was loaded, to warm up a compiler.
    warm_up: int
    # What the processes before it had at that position, if they came so far.
    saved_state: dict[Place, Update]
    # Whether it or an earlier start had another size, so that its bits are not the baseline's.
    is_resized: bool = False

    @property
    def generation(self) -> int:
        return next(iter(self.start.values())).generation

    @property
    def origin(self) -> int:
        """The position from which its processes count their own updates."""
        return self.position - self.warm_up

    def cut_at(self, end: int) -> bool:
        """Forget the updates from that position on, and say whether there were any."""
        kept = end - self.origin
        longer = [process for process in self.start.values() if process.updates[kept:] and kept > 0]
        for process in longer:
            process.updates, process.final, process.was_cut = process.updates[:kept], None, True
        return any(process.was_cut for process in self.start.values())

    def updates(self, place: Place) -> list[Update]:
        return self.start[place].updates[self.warm_up :] if place in self.start else []


def segments_of(baseline: Baseline, trial: Trial) -> Iterator[Segment]:
    known = {}
    for place, process in baseline.processes.items():
        kind = process.updates[0].optimizer
        final = [dataclasses.replace(process.final, optimizer=kind)] if process.final else []
        known[place] = [*process.updates, *final]
    # By position, the updates of this run's latest start that came so far.
    own: dict[int, dict[Place, Update]] = {}
    saved: set[int] = set()
    is_resized = False
    for start in trial.starts:
        is_resized = is_resized or _is_resized(start, baseline, trial)
        if is_resized:
            usual = (
                dict(zip(known, row, strict=True)) for row in zip(*known.values(), strict=False)
            )
            states = [own.get(at, state) for at, state in enumerate(usual)]
            position, warm_up = locate_resized(start, states, saved)
        else:
            position, warm_up = locate(start, known, saved) if own else (0, 0)
        earlier = {p: u for p, u in own.get(position, {}).items() if is_resized or p in start}
        yield (segment := Segment(start, position, warm_up, earlier, is_resized))
        reached: dict[int, dict[Place, Update]] = {}
        for place in start:
            for at, update in enumerate(segment.updates(place), position):
                reached.setdefault(at, {})[place] = update
                if at < len(known.get(place, ())) and not is_resized:
                    known[place][at] = update
        own |= {
            at: state if is_resized else own.get(at, {}) | state for at, state in reached.items()
        }
        saves = saves_of(trial, start)
        saved |= {segment.origin + save.position for save in saves if save.is_binary}


def _is_resized(start: Start, baseline: Baseline, trial: Trial) -> bool:
    """A resize may also change the layout alone, as that of tensor parallelism."""
    before = trial.faults[: next(iter(start.values())).generation]
    return world_of(start) != world_of(baseline.processes) or any(fault.to for fault in before)


def healing_segments(trial: Trial) -> Iterator[Segment]:
    """One for each process of replicas that heal from each other, placed by its first weights."""
    positions: dict[tuple[int, tuple[str, ...]], int] = {}
    ends: dict[Place, int] = {}
    for process in sorted(trial.training, key=lambda process: process.updates[0].t):
        own = ends.get(process.place, 0) if process.goes_on else 0
        position = positions.get((process.rank, process.updates[0].weights), own)
        ends[process.place] = position + len(process.updates)
        yield Segment({process.place: process}, position, 0, {})
        for at, update in enumerate(process.updates, position):
            positions.setdefault((process.rank, update.weights), at)
