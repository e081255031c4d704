"""The runs with no fault, and the limits of time that they give to the others."""

import math
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from unscathed.comparison.history import Baseline, Trial, why_unusable
from unscathed.core.record.search import Job
from unscathed.core.text import plural
from unscathed.execution.jobs import Limits
from unscathed.harness.search.checking.knowledge import SLOWDOWN
from unscathed.harness.search.checking.recorder import Recorder
from unscathed.harness.search.loop import Subject

# A restart may wait for a timeout that no run without a fault meets.
_PATIENCE_S = 30.0
# For a launcher to notice a rank's death, and to start it again.
_REACTION_S = 5.0
# For nodes to notice the loss of one and meet again, or for a scheduler to requeue them.
_NODES_REACTION_S = 300.0
# With no budget, for how long the first run may record nothing, as while it downloads its data.
_FIRST_SILENCE_S = 1800.0
# After a hang of a job that has no other process or thread, and so cannot notice it.
_HALTED_S = 0.2
# Enough to change a duration that a job rounds to seconds.
_LEAST_DELAY_S = 1.5


def limits_like(job: Job, runs: Sequence[Trial], starts: int, left_s: float = math.inf) -> Limits:
    usual_silence_s = max(run.longest_silence for run in runs)
    silence_s = _PATIENCE_S + SLOWDOWN * usual_silence_s
    total_s = starts * (silence_s + SLOWDOWN * max(run.ended - run.began for run in runs))
    total_s += starts * _NODES_REACTION_S * bool(job.nodes)
    program = os.path.basename(job.replicas[0].command[0])
    is_alone = len(runs[0].processes) == 1 and program.startswith("python")
    halted_s = _HALTED_S if is_alone and not job.services else math.inf
    return Limits(min(total_s, left_s), silence_s, _REACTION_S + usual_silence_s, halted_s)


class Baselines:
    def __init__(
        self, subject: Subject, job: Job, home: Path, store: Callable[[tuple[int, ...]], None]
    ) -> None:
        """`store` is told the numbers of those that count."""
        self._subject, self._job, self._home, self._store = subject, job, home, store
        self._numbers: tuple[int, ...] = ()

    def run_two(self, recorder: Recorder, cold: bool) -> list[Trial]:
        """Or none, if the job cannot give them."""
        subject, installer = self._subject, recorder.installer
        limits = Limits(subject.left_s, math.inf if subject.bounds.budget_s else _FIRST_SILENCE_S)
        if why_unusable(first := self._run(recorder, 1, limits)):
            return []
        recorder.updates, recorder.first_out = Baseline(first, first).updates, first.folder / "out"
        # A preloader can only fork on this machine.
        if not cold and self._job.backend == "local" and not installer.is_preloading:
            installer.learn_imports(recorder.last_shared, self._job.folder, recorder.secrets)
            deadline = time.monotonic() + subject.left_s
            installer.preload(first.folder / "logs" / "preloader.log", deadline)
        second = self._run(recorder, 2, limits_like(self._job, [first], 1, subject.left_s))
        if installer.is_preloading and subject.left_s > 0 and not self._is_faithful(first, second):
            subject.say("baseline 2", "differs, perhaps since its imports were done ahead of it")
            installer.stop_preloading()
            limits = limits_like(self._job, [first], 1, subject.left_s)
            second = self._run(recorder, 3, limits, replaces=2)
        return [] if why_unusable(second) else [first, second]

    def run_slower(self, recorder: Recorder, runs: Sequence[Trial]) -> Trial:
        """It shows which values in files are times, since those then differ with no fault too."""
        baseline = Baseline(*runs[:2])
        pause_s = max(_LEAST_DELAY_S / baseline.updates, (baseline.step_s or 0) / 2)
        limits = limits_like(self._job, runs, starts=2)
        return self._run(recorder, max(self._numbers) + 1, limits, pause_s=pause_s)

    def _is_faithful(self, cold: Trial, preloaded: Trial) -> bool:
        if why_unusable(preloaded):
            return False
        return self._job.contract != "exact" or Baseline(cold, preloaded).repeats

    def _run(
        self,
        recorder: Recorder,
        number: int,
        limits: Limits,
        replaces: int | None = None,
        pause_s: float = 0.0,
    ) -> Trial:
        trial = recorder.run(self._home / "baseline" / str(number), limits, pause_s=pause_s)
        self._numbers = (*(other for other in self._numbers if other != replaces), number)
        self._store(self._numbers)
        if not why_unusable(trial):
            facts = Baseline(trial, trial)
            saves = plural(len(facts.saves), "save")
            self._subject.say(f"baseline {number}", f"{facts}, with {saves} midway")
        return trial
