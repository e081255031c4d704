"""A trial's stretches: one for each start of the job, placed among the baseline's steps."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from unscathed.comparison.trials.baseline import Baseline
from unscathed.comparison.trials.lives import Update
from unscathed.comparison.trials.locating import locate
from unscathed.comparison.trials.saves import saves_of
from unscathed.comparison.trials.trial import Place, Start, Trial


class Stretch(NamedTuple):
    start: Start
    position: int
    # Updates made before the checkpoint was loaded, to warm up a compiler.
    warm_up: int
    # What the processes before it had at that position, if they came so far.
    saved_state: dict[Place, Update]

    def updates(self, place: Place) -> list[Update]:
        return self.start[place].updates[self.warm_up :] if place in self.start else []


def stretches_of(baseline: Baseline, trial: Trial) -> Iterator[Stretch]:
    known = {}
    for place, life in baseline.lives.items():
        kind = life.updates[0].optimizer
        final = [dataclasses.replace(life.final, optimizer=kind)] if life.final else []
        known[place] = [*life.updates, *final]
    own: dict[tuple[Place, int], Update] = {}
    saved: set[int] = set()
    for start in trial.starts:
        position, warm_up = locate(start, known, saved) if own else (0, 0)
        earlier = {place: own[place, position] for place in start if (place, position) in own}
        yield (stretch := Stretch(start, position, warm_up, earlier))
        for place in start:
            for at, update in enumerate(stretch.updates(place), position):
                own[place, at] = update
                if at < len(known.get(place, ())):
                    known[place][at] = update
        saves = saves_of(trial, start)
        saved |= {position - warm_up + save.position for save in saves if save.is_binary}
