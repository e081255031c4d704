"""Running one plan, with whatever further runs its verdict takes."""

import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from unscathed.comparison.checks import FILES, Finding, is_witness
from unscathed.comparison.formats import reading_files
from unscathed.comparison.history import Expectations, InferredRun, Trial, templates_read
from unscathed.comparison.verdicts import Judgement, judge_plan
from unscathed.core.record.search import REPEATS, TRIAL_FILE, FaultPlan
from unscathed.harness.search.checking.baselines import Baselines, limits_like
from unscathed.harness.search.checking.crash_states import CrashStates
from unscathed.harness.search.checking.evidence import drop_tensors
from unscathed.harness.search.checking.lanes import Lanes
from unscathed.harness.search.checking.recorder import Recorder

_MOST_BASELINES = 5
# After so many more plans were ended early in vain than not, each runs to its end.
_MOST_WASTED = 4


class PlanRuns:
    """Any thread may run a plan. One judges at a time."""

    def __init__(
        self, expected: Expectations, baselines: Baselines, lanes: Lanes, home: Path
    ) -> None:
        self.expected, self.crash_states = expected, CrashStates(expected.baseline)
        self._baselines, self._lanes, self._home = baselines, lanes, home
        self._judging = threading.RLock()
        # The causes that a plan has shown with nothing else running, and those of them that have
        # been held against a job that differs from itself.
        self._confirmed: set[tuple[str, str]] = set()
        self._repeated: set[tuple[str, str]] = set()
        # By their numbers, the plans that ran to their end and passed.
        self._witnesses: dict[int, Trial] = {}
        self._wasted = 0
        self._must_be_alone = False

    def run(
        self, plan: FaultPlan, number: int, is_cancelled: Callable[[], bool]
    ) -> tuple[InferredRun, Finding | None]:
        """Returns what keeps it from passing. A failure is confirmed by a whole run, alone."""
        may_end_early, is_alone, doubt = self._may_end_early(plan), self._must_be_alone, None
        while True:
            with self._lanes.take(alone=is_alone) as recorder:
                recorder.is_cancelled = is_cancelled
                trial = self._record(recorder, plan, number, may_end_early)
                run, judgement = self.judge(trial, number)
                problem = judgement.problem
                is_shared = len(self._lanes) > 1 and not is_alone
                if problem and trial.has_rejoined:
                    may_end_early, self._wasted = False, self._wasted + 1
                elif problem and is_shared and self._needs_confirming(problem, judgement):
                    is_alone, doubt = True, problem
                else:
                    run, problem = self._settle(recorder, plan, run, judgement)
                    break
            shutil.rmtree(trial.folder)
        if problem:
            self._confirmed.add(problem.cause)
            self._repeated.update([problem.cause] * problem.may_be_chance)
        else:
            self._must_be_alone |= doubt is not None and doubt.verdict == "fail"
            self._note_pass(run)
        return run, problem

    def judge(self, trial: Trial, number: int) -> tuple[InferredRun, Judgement]:
        with self._judging, reading_files():
            run = InferredRun(self.expected, trial, number)
            return run, judge_plan(run)

    def _may_end_early(self, plan: FaultPlan) -> bool:
        is_plain = not any(f.traits.spoils_files or f.to or f.op == "append" for f in plan.faults)
        is_worth_it = bool(self._witnesses) and self._wasted < _MOST_WASTED
        is_wanted_whole = self.expected.job.verify or plan.family == "kills after a save"
        return is_plain and is_worth_it and plan.is_counted and not is_wanted_whole

    def _needs_confirming(self, problem: Finding, judgement: Judgement) -> bool:
        """Two runs side by side may be in each other's way, as with a port or the memory."""
        is_a_question = problem.verdict != "fail" and judgement.wanted_control
        return problem.cause not in self._confirmed and not is_a_question

    def _record(self, recorder: Recorder, plan: FaultPlan, number: int, early: bool) -> Trial:
        trial = recorder.run(
            self._home / "target" / str(number),
            limits_like(recorder.job, self.expected.runs[:2], starts=len(plan.faults) + 1),
            plan,
            crash_state=self.crash_states.of(plan),
            ends_on_rejoining=early,
        )
        with self._judging:
            self.expected.read_back |= templates_read([trial])
            for witness, whole in self._witnesses.items() if trial.has_rejoined else ():
                if is_witness(whole, trial, self.expected.baseline):
                    trial.log = trial.log.model_copy(update={"witness": witness})
                    trial.log.store(trial.folder / TRIAL_FILE)
                    break
        return trial

    def _settle(
        self, recorder: Recorder, plan: FaultPlan, run: InferredRun, judgement: Judgement
    ) -> tuple[InferredRun, Finding | None]:
        """Runs the controls that the judgement asks for."""
        trial, number = run.trial, run.number
        limits = limits_like(recorder.job, self.expected.runs[:2], starts=len(plan.faults) + 1)
        while control := judgement.wanted_control:
            problem = judgement.problem
            if control in REPEATS and problem and problem.cause in self._repeated:
                break
            if control == REPEATS[0] and problem and self._may_be_a_time(problem):
                self._add_slower_baseline(recorder)
                run, judgement = self.judge(trial, number)
                if judgement.problem != problem:
                    continue
            recorder.run(run.folder, limits, plan, control, crash_state=self.crash_states.of(plan))
            shutil.rmtree(run.folder / control / "out", ignore_errors=True)
            run, judgement = self.judge(trial, number)
        return run, judgement.problem

    def _note_pass(self, run: InferredRun) -> None:
        with self._judging:
            if self.expected.noise:
                self.expected.noise.store(self._home)
            # The checkpoints of a hundred runs would fill a disk.
            drop_tensors(run.folder)
            if run.trial.has_rejoined:
                self._wasted -= 1
            elif any(process.listings for process in run.trial.training):
                self._witnesses[run.number] = run.trial

    def _may_be_a_time(self, problem: Finding) -> bool:
        return problem.kind == FILES and len(self.expected.runs) < _MOST_BASELINES

    def _add_slower_baseline(self, recorder: Recorder) -> None:
        with self._judging:
            old = self.expected
            later = self._baselines.run_slower(recorder, old.runs)
            self.expected = Expectations([*old.runs, later], old.job, old.read_back, self._home)
