"""What the checks read of an unmodified job: its runs with no fault, and the run of one plan."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

from unscathed.comparison.history.history import History
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.expected_files import ExpectedFiles
from unscathed.comparison.history.inferred.noise import Noise
from unscathed.comparison.history.inferred.segments import Segment, healing_segments, segments_of
from unscathed.comparison.history.inferred.timeline import Timeline
from unscathed.comparison.history.inferred.trial import Trial, world_of
from unscathed.comparison.history.inferred.usability import why_unusable
from unscathed.comparison.history.phases import PhaseRecord
from unscathed.comparison.history.run import StoredRun
from unscathed.core.record.base import Side
from unscathed.core.record.plan import PlannedPhase, RunPlan
from unscathed.core.record.search import TRIAL_FILE, Job
from unscathed.core.text import plural


class Expectations:
    """What the runs with no fault say that a run with faults must do."""

    def __init__(
        self, runs: Sequence[Trial], job: Job, read_back: set[str], home: Path | None = None
    ) -> None:
        """Any of `runs` after the first two only show what else may differ in files.

        `read_back` has the kinds of file that restarts have read, and grows as plans are run.
        """
        self.runs, self.job, self.read_back = runs, job, read_back
        self.baseline = Baseline(*runs[:2])
        self.witnesses: dict[int, Trial] = {}
        """By their numbers, the plans that have been read for the sake of one that ended early."""
        self.noise = Noise(self.baseline, home) if job.contract == "tolerance" else None

    @functools.cached_property
    def files(self) -> ExpectedFiles:
        later = [run for run in self.runs[2:] if not why_unusable(run)]
        share = max(self.noise.limits.values(), default=0.0) if self.noise else None
        return ExpectedFiles(self.baseline, later, _restart_options(self.job), share)


class InferredRun(StoredRun):
    """Besides its histories, it has what they were inferred from."""

    def __init__(self, expected: Expectations, trial: Trial, number: int) -> None:
        self.expected, self.trial, self.number = expected, trial, number
        baseline, job = expected.baseline, expected.job
        self._phase = PlannedPhase(
            name=str(number), first_step=0, end_step=baseline.steps[-1], faults=trial.faults
        )
        plan = RunPlan(
            scenario="check",
            mode="",
            cells=len(job.replicas),
            ranks_per_cell=1 + max(rank for _, rank in baseline.processes),
            contract=job.contract,
            phases=(self._phase,),
            checks=(),
            recovery_limit_s=math.inf,
        )
        self.has_overrun = False
        """Whether it went past `--steps`, as a job does that cannot tell its position."""
        usual, _ = self._infer("baseline", baseline.second)
        target, self.segments = self._infer("target", trial)
        super().__init__(trial.folder, plan, usual, target)

    @property
    def has_resumed(self) -> bool:
        """Whether a restart went on from trained weights."""
        return any(segment.position for segment in self.segments)

    @property
    def is_resized(self) -> bool:
        return any(segment.is_resized for segment in self.segments)

    def control(self, name: str) -> "InferredRun | None":
        """The same plan, as it was run again to settle a doubt."""
        if not (self.folder / name / TRIAL_FILE).exists():
            return None
        trial = Trial(self.folder / name, self.trial.faults, like=self.expected.baseline.second)
        return InferredRun(self.expected, trial, self.number)

    def _infer(self, side: Side, trial: Trial) -> tuple[History, list[Segment]]:
        baseline, heals = self.expected.baseline, self.expected.job.contract == "lossy"
        hole = trial.error or (None if heals else _unseen_resize(baseline, trial))
        timeline = Timeline(trial, PhaseRecord(side, self._phase, trial.folder, [], hole), baseline)
        placed = healing_segments(trial) if heals else segments_of(baseline, trial)
        segments = [] if hole else list(placed)
        for segment in segments if self.expected.job.steps else ():
            self.has_overrun |= segment.cut_at(baseline.updates)
        return (timeline.of_heals if heals else timeline.of_resumes)(segments), segments


def _unseen_resize(baseline: Baseline, trial: Trial) -> str | None:
    """Why a restart on another number of ranks cannot be judged."""
    usual = world_of(baseline.processes)
    for start in trial.starts:
        world, updates = world_of(start), [process.updates[0] for process in start.values()]
        if world == usual and start.keys() <= baseline.processes.keys():
            continue
        now = plural(max(world, len(start)), "rank")
        if not all(update.shards for update in (*updates, baseline.leader.updates[0])):
            return f"the job restarted on {now}, not {usual}. To have that judged, use --ranks"
        if len(start) != world and start is trial.starts[-1] and not trial.bad_end:
            return f"the job restarted on {now}, of which {len(start)} made a step"
    return None


def _restart_options(job: Job) -> set[str]:
    """The names of the options that only a restart is given, as argparse would store them."""
    words = {w for r in job.replicas for w in r.restart_command or () if w not in r.command}
    return {word.partition("=")[0].lstrip("-+").replace("-", "_") for word in words}
