"""Each rank against its replicas, in one stretch of steps."""

from collections.abc import Iterator

import numpy as np

from unscathed.profiler import stages
from unscathed.profiler.analysis.memberships import Stretch
from unscathed.profiler.analysis.statistics import (
    MUCH_SLOWER,
    evidence_needed,
    evidence_of_bias,
    evidence_of_slowness,
    is_over,
    least_seen,
    of_the_others,
    quantile,
    scatter,
    strongest_run,
)
from unscathed.profiler.analysis.table import Floats, Ints
from unscathed.profiler.analysis.work import WorkModel
from unscathed.profiler.findings import Cause, Straggler

# As shares of a step: the least that is a pause, and a loss that no pass may leave unexplained.
_PAUSE, _LARGE_LOSS = 0.05, 0.1
_FEWEST_PAUSES = 3
_NEARLY_EQUAL, _SLOWER = 1.02, 1.1
# A core that is shared with a neighbour may run at half its speed.
_SHARED_CORE = 2
_CAUSES: dict[str, Cause] = {stages.DATA: "data loading", stages.GC: "garbage collection"}


class ReplicaComparison:
    def __init__(self, stretch: Stretch) -> None:
        self.stragglers: list[Straggler] = []
        # What is too uncertain to name a rank for, and too costly to pass over.
        self.suspicions: list[str] = []
        # What was mild, brief and is over, as when a neighbour slows a core for a while.
        self.brief_slowdowns: list[Straggler] = []
        # For each step, the extra seconds of the rank with the most work.
        self.uneven = np.zeros(len(stretch.steps))
        self.resolution: float | None = None
        # For each stage, what a rank's work leads one to expect, up to a factor.
        self.expected = {
            stage: np.ones_like(seconds)
            for stage, seconds in stretch.stages.items()
            if stage not in (stages.WAITING, stages.QUEUED)
        }
        self._stretch = stretch
        self._needed = evidence_needed(stretch.seconds.size * max(len(stretch.stages), 1))
        for members in stretch.shards():
            work = WorkModel(stretch.tokens[members], stretch.squares[members])
            for stage in self.expected.keys() - {stages.GC}:
                self.expected[stage][members] = work.expected(stretch.of(stage)[members])
            if members.shape[1] > 1:
                self._compare_stages(members)
                self._compare_waits_for_a_core(members)

    def _compare_stages(self, members: Ints) -> None:
        costliest: dict[tuple[int | None, int | None], Straggler] = {}
        uneven = np.zeros(self._stretch.seconds[members].shape)
        for stage in (stage for stage in self.expected if stage != stages.COMMUNICATION):
            seconds, expected = self._stretch.of(stage)[members], self.expected[stage][members]
            fair, deviation = _fair_seconds(seconds, expected)
            if stage in (stages.FORWARD, stages.BACKWARD):
                seen = least_seen(float(deviation.max()), seconds.shape[-1], self._needed)
                self.resolution = max(self.resolution or 1, seen)
            found = self._recurring(members, stage, seconds, fair, _CAUSES.get(stage, "compute"))
            if stage == stages.OTHER:
                self.suspicions += [
                    f"Cell {one.cell} rank {one.rank} spends {one.slowdown:.2f}x as long outside "
                    "all stages, where work and waiting look alike. Put that code in a stage."
                    for one in found
                ]
                continue
            self.stragglers += found
            if (expected.max(axis=1) > _NEARLY_EQUAL * expected.min(axis=1)).any():
                uneven += expected - expected.mean(axis=1, keepdims=True)
                # Against most of the others: if half of the ranks have more work, none straggles.
                usual = fair * of_the_others(expected, 0.75) / expected
                own = np.minimum(seconds, fair)
                for one in self._recurring(members, stage, own, usual, "uneven work"):
                    rival = costliest.get((one.cell, one.rank), one)
                    costliest[one.cell, one.rank] = max(rival, one, key=lambda s: s.lost_share)
        self.uneven = np.maximum(self.uneven, uneven.max(axis=(0, 1)))
        self.stragglers += costliest.values()

    def _compare_waits_for_a_core(self, members: Ints) -> None:
        """Suspect a rank that waits for a core far longer than its replicas."""
        # Where ranks outnumber cores, they wait in proportion to their work, or else by chance.
        if stages.QUEUED not in self._stretch.stages:
            return
        queued = self._stretch.stages[stages.QUEUED][members]
        busy = np.sum(
            [self._stretch.of(s)[members] for s in self.expected if s != stages.COMMUNICATION], 0
        )
        fair = busy + np.maximum(of_the_others(queued / busy) * busy, 2 * of_the_others(queued))
        self.suspicions += [
            f"Cell {one.cell} rank {one.rank} loses {one.lost_share:.0%} of a step more than its "
            "replicas in waiting for a core. Something else may be running on its machine."
            for one in self._recurring(members, stages.QUEUED, busy + queued, fair, "compute")
            if one.lost_share >= _LARGE_LOSS
        ]

    def _recurring(
        self, members: Ints, stage: str, seconds: Floats, fair: Floats, cause: Cause
    ) -> Iterator[Straggler]:
        """The ranks that are slow in most steps of a run of them, or pause far more than others."""
        step_s, ratios, excess = self._stretch.step_s, seconds / fair, seconds - fair
        evidence = evidence_of_slowness(logarithms := np.log(ratios), scatter(logarithms))
        runs = strongest_run(evidence)
        is_steady = runs.evidence >= self._needed
        is_pause = (ratios > MUCH_SLOWER) & (excess > _PAUSE * step_s)
        counts, paused = is_pause.sum(axis=-1), np.where(is_pause, excess, 0).sum(axis=-1)
        is_biased = evidence_of_bias(counts) >= self._needed
        is_large = (counts >= _FEWEST_PAUSES) & (paused > _LARGE_LOSS * step_s.sum())
        is_large &= paused > 3 * of_the_others(paused[..., None], 0.75)[..., 0]
        for at in zip(*np.nonzero(is_steady | is_biased | is_large), strict=True):
            member, pauses = int(members[at]), np.flatnonzero(is_pause[at])
            if is_steady[at]:
                steps = slice(runs.start[at], runs.stop[at])
                slowdown = np.nanmedian(ratios[at][steps])
                lost = np.nanmedian(excess[at][steps] / step_s[steps])
            else:
                steps = slice(pauses[0], pauses[-1] + 1)
                slowdown = np.nansum(seconds[at][steps]) / np.nansum(fair[at][steps])
                lost = np.nansum(excess[at][steps]) / step_s[steps].sum()
            found = self._stretch.finding(member, stage, slowdown, cause, lost, steps)
            is_brief = is_steady[at] and self._is_brief(evidence[at], steps)
            if is_brief and (
                (slowdown < stages.MILD and not is_biased[at])
                or (slowdown < _SHARED_CORE and self._is_all_slow(members[at[0]], at[1], steps))
            ):
                if is_over(evidence[at], steps.stop):
                    self.brief_slowdowns += found
                else:
                    self.suspicions += [f"Too mild and recent to be sure: {s}." for s in found]
            elif is_steady[at] or is_biased[at]:
                yield from found
            elif cause != "uneven work":
                process = self._stretch.members[member]
                self.suspicions.append(
                    f"Cell {process.cell} rank {process.rank} paused {len(pauses)} times in "
                    f"{stage}, for {paused[at] / step_s.sum():.0%} of the time. "
                    "So few may be chance."
                )

    def _is_brief(self, evidence: Floats, steps: slice) -> bool:
        marks_the_whole = evidence.sum() >= self._needed
        return not marks_the_whole and self._stretch.step_s[steps].sum() < stages.WORTH_RECALLING_S

    def _is_all_slow(self, replicas: Ints, replica: int, steps: slice) -> bool:
        """Whether most of a rank's stages are slow, which blames its core and not the code."""
        ratios = []
        for stage in self.expected.keys() - {stages.GC, stages.COMMUNICATION}:
            seconds, expected = self._stretch.stages[stage], self.expected[stage]
            pace = (seconds[replicas, steps] / expected[replicas, steps])[None]
            ratios.append(quantile((pace / of_the_others(pace))[0, replica], 0.5, axis=0))
        return bool(quantile(np.concatenate(ratios), 0.5, axis=0)[0] > _SLOWER)


def _fair_seconds(seconds: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """What a rank should take by the others' pace, and the scatter about that."""
    pace = seconds / expected
    usual, quick = of_the_others(pace), of_the_others(pace, 0.25)
    deviation = scatter(np.log(pace / usual))
    # Far beyond the noise, it is the majority that is slow.
    is_split = usual > quick * np.maximum(MUCH_SLOWER, np.exp(4 * deviation))
    return np.where(is_split, quick, usual) * expected, deviation
