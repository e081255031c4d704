"""The updates of a resized start, and those that they are held against."""

from collections.abc import Mapping
from typing import Any

from unscathed.comparison.checks.protocol import Finding, diverged
from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.inferred.trial import world_of
from unscathed.comparison.history.inferred.values import name_of, part_of
from unscathed.comparison.history.inferred.wholes import State
from unscathed.core.record.result import Divergence
from unscathed.core.text import plural


class Sides:
    def __init__(self, run: InferredRun, number: int) -> None:
        self.baseline = baseline = run.expected.baseline
        self.segment = segment = run.segments[number]
        usual = [[*p.updates, *filter(None, [p.final])] for p in baseline.processes.values()]
        self.usual: list[State] = [dict(enumerate(row)) for row in zip(*usual, strict=False)]
        """The baseline's state at each position."""

        own = {place: segment.updates(place) for place in segment.start}
        for place, process in segment.start.items():
            if process.final and segment.position + len(own[place]) == baseline.updates:
                own[place] = [*own[place], process.final]
        rows = (
            _by_rank(dict(zip(own, row, strict=True))) for row in zip(*own.values(), strict=False)
        )
        self.steps = list(zip(self.usual[segment.position :], rows, strict=False))
        """The baseline's state and the job's, for as long as all ranks recorded theirs."""
        if len(segment.start) < world_of(segment.start):
            self.steps = []

        saved = _by_rank(segment.saved_state)
        is_whole = bool(saved) and len(saved) == (next(iter(saved.values())).world or 1)
        earlier = run.segments[:number]
        self.knows_saved = is_whole or not any(
            other.is_resized and other.position < segment.position for other in earlier
        )
        """Whether `saved` has the very bits that the job saved, and is not just near them."""
        self.saved = saved if is_whole else self.usual[min(segment.position, len(self.usual) - 1)]
        resizes = run.trial.faults[: segment.generation][-1:]
        sizes = [run.expected.job.ranks[:1], *((f.to,) for f in run.trial.faults if f.to)]
        self._was_to_change = any(fault.to for fault in resizes) and len(set(sizes)) > 1

    @property
    def first(self) -> State:
        return self.steps[0][1]

    @property
    def is_unchanged(self) -> bool:
        """Whether the job has ignored the size that it was given."""
        states = ([update.shards for update in side.values()] for side in (self.saved, self.first))
        return self._was_to_change and next(states) == next(states)

    @property
    def context(self) -> str:
        step, now = self.baseline.step(self.segment.position), plural(len(self.first), "rank")
        if len(self.saved) == len(self.first):
            return f"after the resume on {now} at step {step}"
        return f"after the resize from {len(self.saved)} to {now} at step {step}"

    def wrong(self, at: int, rank: int, key: str, description: str, kind: str = "") -> Finding:
        """`at` counts the updates since the resume."""
        part: Any = part_of(key)
        divergence = Divergence(
            step=self.baseline.step(self.segment.position + at),
            cell=0,
            rank=rank,
            part=part,
            name=name_of(key),
            phase="",
            context="",
            description=description,
            equal=(),
        )
        return diverged(divergence, self.context, kind=kind)


def _by_rank(updates: Mapping[Place, Update]) -> State:
    return {rank: update for (_, rank), update in updates.items()}
