"""The stretches of steps in which the same processes trained. Each is judged by itself."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unscathed.profiler.analysis.statistics import quantile
from unscathed.profiler.analysis.table import Floats, Ints, Process, Table
from unscathed.profiler.findings import Cause, Straggler
from unscathed.profiler.stages import FEWEST_STEPS, LEAST_LOSS, QUEUED, WARM_UP_STEPS


@dataclass(frozen=True)
class Stretch:
    """Steps with the same processes. Arrays are [member, step], with NaN for a dropped record."""

    members: list[Process]
    steps: Ints
    seconds: Floats
    tokens: Floats
    squares: Floats
    stages: dict[str, Floats]

    @functools.cached_property
    def step_s(self) -> Floats:
        return np.maximum(quantile(self.seconds, 0.5, axis=0).ravel(), 1e-9)

    def of(self, stage: str) -> Floats:
        """A stage's seconds, but no less than a thousandth of a step, so that ratios make sense."""
        return np.maximum(self.stages[stage], float(np.median(self.step_s)) / 1000)

    def finding(
        self, member: int | None, stage: str, slowdown: float, cause: Cause, lost: float, at: slice
    ) -> Iterator[Straggler]:
        """Yield a Straggler, unless it costs too little of the time that ranks have a core."""
        queued = np.nanmedian(self.stages[QUEUED] / self.step_s) if QUEUED in self.stages else 0
        if lost >= LEAST_LOSS * max(1 - queued, 0.1):
            process = None if member is None else self.members[member]
            cell, rank = (process.cell, process.rank) if process else (None, None)
            first, last = map(int, self.steps[at][[0, -1]])
            slowdown, lost = round(float(slowdown), 3), round(min(float(lost), 1), 4)
            yield Straggler(cell, rank, stage, slowdown, cause, lost, first, last)

    def shards(self) -> list[Ints]:
        """For each number of replicas, the members as [shard, replica]."""
        by_shard: defaultdict[str, list[int]] = defaultdict(list)
        for number, member in enumerate(self.members):
            by_shard[member.shard].append(number)
        by_size = itertools.groupby(sorted(by_shard.values(), key=len), key=len)
        return [np.array(list(shards)) for _, shards in by_size]


def stretches(table: Table) -> Iterator[Stretch]:
    """The stretches that are long enough to judge, without their warm-up steps."""
    steps, starts, position = np.unique(table.step, return_index=True, return_inverse=True)
    starts = np.append(starts, len(position))
    first, end = np.full(len(table.processes), len(steps)), np.zeros(len(table.processes), np.int64)
    np.minimum.at(first, table.process, position)
    np.maximum.at(end, table.process, position + 1)
    for joined, stop in itertools.pairwise(np.unique([first, end])):
        if stop - (start := joined + WARM_UP_STEPS) < FEWEST_STEPS:
            continue
        rows = slice(starts[start], starts[stop])
        processes, member = np.unique(table.process[rows], return_inverse=True)
        shape, places = (len(processes), stop - start), (member, position[rows] - start)
        if 2 * len(member) < shape[0] * shape[1]:
            continue
        spread = functools.partial(_spread, rows, shape, places)
        yield Stretch(
            members=[table.processes[number] for number in processes],
            steps=steps[start:stop],
            seconds=spread(table.seconds),
            tokens=spread(table.tokens),
            squares=spread(table.squares),
            stages={name: spread(column) for name, column in table.stages.items()},
        )


def _spread(
    rows: slice, shape: tuple[int, int], places: tuple[Ints, Ints], column: Floats
) -> Floats:
    matrix = np.full(shape, np.nan)
    matrix[places] = column[rows]
    return matrix
