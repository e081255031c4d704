"""A trial's segments: one for each start of the job, placed among the baseline's steps."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.locating import locate
from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.saves import saves_of
from unscathed.comparison.history.inferred.trial import Start, Trial


class Segment(NamedTuple):
    """The processes of one start, and the position at which they went on."""

    start: Start
    position: int
    # Updates made before the checkpoint was loaded, to warm up a compiler.
    warm_up: int
    # What the processes before it had at that position, if they came so far.
    saved_state: dict[Place, Update]

    @property
    def generation(self) -> int:
        return next(iter(self.start.values())).generation

    @property
    def origin(self) -> int:
        """The position from which its processes count their own updates."""
        return self.position - self.warm_up

    def updates(self, place: Place) -> list[Update]:
        return self.start[place].updates[self.warm_up :] if place in self.start else []


def segments_of(baseline: Baseline, trial: Trial) -> Iterator[Segment]:
    known = {}
    for place, process in baseline.processes.items():
        kind = process.updates[0].optimizer
        final = [dataclasses.replace(process.final, optimizer=kind)] if process.final else []
        known[place] = [*process.updates, *final]
    own: dict[tuple[Place, int], Update] = {}
    saved: set[int] = set()
    for start in trial.starts:
        position, warm_up = locate(start, known, saved) if own else (0, 0)
        earlier = {place: own[place, position] for place in start if (place, position) in own}
        yield (segment := Segment(start, position, warm_up, earlier))
        for place in start:
            for at, update in enumerate(segment.updates(place), position):
                own[place, at] = update
                if at < len(known.get(place, ())):
                    known[place][at] = update
        saves = saves_of(trial, start)
        saved |= {segment.origin + save.position for save in saves if save.is_binary}


def healing_segments(trial: Trial) -> Iterator[Segment]:
    """One for each process of replicas that heal from each other, placed by its first weights."""
    positions: dict[tuple[int, tuple[str, ...]], int] = {}
    for process in sorted(trial.training, key=lambda process: process.updates[0].t):
        position = positions.get((process.rank, process.updates[0].weights), 0)
        yield Segment({process.place: process}, position, 0, {})
        for at, update in enumerate(process.updates, position):
            positions.setdefault((process.rank, update.weights), at)
