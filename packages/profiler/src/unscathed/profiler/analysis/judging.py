"""One stretch of steps: each rank against its replicas, and all against their own past."""

from collections.abc import Iterator

import numpy as np

from unscathed.profiler.analysis.memberships import Stretch
from unscathed.profiler.analysis.statistics import (
    evidence_needed,
    evidence_of_bias,
    evidence_of_slowness,
    least_seen,
    of_the_others,
    quantile,
    scatter,
    strongest_run,
)
from unscathed.profiler.analysis.table import Floats, Ints
from unscathed.profiler.analysis.work import Work
from unscathed.profiler.findings import Cause, Straggler
from unscathed.profiler.stages import (
    BACKWARD,
    COMMUNICATION,
    DATA,
    FORWARD,
    GC,
    LEAST_LOSS,
    OTHER,
    QUEUED,
    WAITING,
)

MUCH_SLOWER = 1.5
HISTORY_STEPS = 16
# A slowdown of everyone that is over counts only if it was this long. A shared host has many.
_WORTH_RECALLING_S = 60
# As shares of a step: the least that is a pause, and what a shorter stage is rounded up to.
_PAUSE, _SHORTEST = 0.05, 0.001
_NEARLY_EQUAL = 1.02
_CAUSES: dict[str, Cause] = {DATA: "data loading", GC: "garbage collection"}


class Judgement:
    def __init__(self, stretch: Stretch) -> None:
        self.stragglers: list[Straggler] = []
        # Ranks that are slow outside every stage, where they might just as well be waiting.
        self.unexplained: list[Straggler] = []
        # For each step, the extra seconds of the rank with the most work.
        self.uneven = np.zeros(len(stretch.steps))
        self.resolution: float | None = None
        self._stretch = stretch
        self.step_s = np.maximum(quantile(stretch.seconds, 0.5, axis=0)[0], 1e-9)
        self._shortest = _SHORTEST * float(np.median(self.step_s))
        self._needed = evidence_needed(stretch.seconds.size * max(len(stretch.stages), 1))
        # Each stage's seconds, and what the rank's work leads one to expect up to a factor.
        self._expected = {
            stage: np.ones_like(seconds)
            for stage, seconds in stretch.stages.items()
            if stage not in (WAITING, QUEUED)
        }
        with np.errstate(all="ignore"):
            for members in stretch.shards():
                self._judge_replicas(members)
            self.stragglers += self._everyone_slower()

    def _seconds(self, stage: str, members: Ints | slice) -> Floats:
        return np.maximum(self._stretch.stages[stage][members], self._shortest)

    def _judge_replicas(self, members: Ints) -> None:
        work = Work(self._stretch.tokens[members], self._stretch.squares[members])
        extra_work: dict[str, tuple[Floats, Floats]] = {}
        uneven = np.zeros(self._stretch.seconds[members].shape)
        for stage, all_expected in self._expected.items():
            seconds = self._seconds(stage, members)
            expected = np.ones_like(seconds) if stage == GC else work.expected(seconds)
            all_expected[members] = expected
            if stage == COMMUNICATION or members.shape[1] < 2:
                continue
            fair = of_the_others(seconds / expected, 0.5) * expected
            found = self._recurring(members, stage, seconds, fair, _CAUSES.get(stage, "compute"))
            (self.unexplained if stage == OTHER else self.stragglers).extend(found)
            if stage != OTHER and _differs_by_rank(expected):
                # Against most of the others: if half of the ranks have more work, none straggles.
                usual = of_the_others(expected, 0.75)
                extra_work[stage] = np.minimum(seconds, fair), fair * usual / expected
                uneven += expected - expected.mean(axis=1, keepdims=True)
        self.uneven = np.maximum(self.uneven, uneven.max(axis=(0, 1)))
        costliest: dict[tuple[int | None, int | None], Straggler] = {}
        for stage, (seconds, fair) in extra_work.items():
            for one in self._recurring(members, stage, seconds, fair, "uneven work"):
                rival = costliest.get((one.cell, one.rank), one)
                costliest[one.cell, one.rank] = max(rival, one, key=lambda s: s.lost_share)
        self.stragglers += costliest.values()

    def _recurring(
        self, members: Ints, stage: str, seconds: Floats, fair: Floats, cause: Cause
    ) -> Iterator[Straggler]:
        """The ranks that are slow in most steps of a run of them, or pause far more than others."""
        ratios, excess = seconds / fair, seconds - fair
        deviation = scatter(logarithms := np.log(ratios))
        runs = strongest_run(evidence_of_slowness(logarithms, deviation))
        is_pause = (ratios > MUCH_SLOWER) & (excess > _PAUSE * self.step_s)
        if stage in (FORWARD, BACKWARD) and cause == "compute":
            seen = least_seen(float(deviation.max()), len(self.step_s), self._needed)
            self.resolution = max(self.resolution or 1, seen)
        is_steady = runs.evidence >= self._needed
        is_biased = evidence_of_bias(is_pause.sum(axis=-1)) >= self._needed
        for at in zip(*np.nonzero(is_steady | is_biased), strict=True):
            pauses = np.flatnonzero(is_pause[at])
            if is_steady[at]:
                steps = slice(runs.start[at], runs.stop[at])
                slowdown = np.nanmedian(ratios[at][steps])
                lost = np.nanmedian(excess[at][steps] / self.step_s[steps])
            else:
                steps = slice(pauses[0], pauses[-1] + 1)
                slowdown = np.nansum(seconds[at][steps]) / np.nansum(fair[at][steps])
                lost = np.nansum(excess[at][steps]) / self.step_s[steps].sum()
            yield from self._named(int(members[at]), stage, slowdown, cause, lost, steps)

    def _everyone_slower(self) -> Iterator[Straggler]:
        if len(self.step_s) < 2 * HISTORY_STEPS:
            return
        for stage, expected in self._expected.items():
            if stage in (GC, OTHER):
                continue
            seconds = self._seconds(stage, slice(None))
            for_its_work = seconds / expected
            pace = for_its_work / quantile(for_its_work[:, :HISTORY_STEPS], 0.5, axis=1)
            # Of the quicker ranks, since all must be slow.
            ratios = np.nan_to_num(quantile(pace, 0.25, axis=0)[0], nan=1)
            run = strongest_run(np.where(ratios > MUCH_SLOWER, 1.0, -2.0))
            steps = slice(run.start, run.stop)
            is_over = np.median(ratios[-HISTORY_STEPS // 2 :]) <= MUCH_SLOWER
            if (
                not run.start
                or run.stop - run.start < HISTORY_STEPS
                or (is_over and self.step_s[steps].sum() < _WORTH_RECALLING_S)
            ):
                continue
            # They must also be out of the range in which they had been moving.
            if np.quantile(ratios[steps], 0.25) > np.quantile(ratios[: run.start], 0.9):
                slowdown = np.nanmedian(pace[:, steps])
                lost = np.nanmedian(((seconds - seconds / pace) / self.step_s)[:, steps])
                yield from self._named(None, stage, slowdown, "everyone slower", lost, steps)

    def _named(
        self, member: int | None, stage: str, slowdown: float, cause: Cause, lost: float, at: slice
    ) -> Iterator[Straggler]:
        if lost >= LEAST_LOSS:
            life = None if member is None else self._stretch.members[member]
            first, last = map(int, self._stretch.steps[at][[0, -1]])
            cell, rank = (life.cell, life.rank) if life else (None, None)
            figures = round(float(slowdown), 3), round(min(float(lost), 1), 4)
            yield Straggler(cell, rank, stage, figures[0], cause, figures[1], first, last)


def _differs_by_rank(expected: Floats) -> bool:
    return bool((expected.max(axis=1) > _NEARLY_EQUAL * expected.min(axis=1)).any())
