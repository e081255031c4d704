"""An unmodified job as the subject of a search. Every run of it is stored in the check's folder."""

import contextlib
import itertools
import math
import os
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.comparison.checks import FILES, Finding
from unscathed.comparison.formats import reading_files
from unscathed.comparison.history import (
    Baseline,
    Expectations,
    InferredRun,
    Trial,
    templates_read,
    why_unusable,
)
from unscathed.comparison.verdicts import Judgement, judge_baselines, judge_plan
from unscathed.core.faults.fault import Faults
from unscathed.core.record.result import PlanOutcome
from unscathed.core.record.search import (
    GIVEN,
    LEAD_IN,
    REPEATS,
    SEARCH_FILE,
    FaultPlan,
    Job,
    StoredSearch,
)
from unscathed.core.text import plural
from unscathed.execution.jobs import Limits, guarded_recording
from unscathed.harness.search.checking.aiming import aimed, aimed_again
from unscathed.harness.search.checking.crash_states import CrashStates
from unscathed.harness.search.checking.job_secrets import masked_job, sealed_job
from unscathed.harness.search.checking.planner import lead_in, plans_for
from unscathed.harness.search.checking.probe_installer import ProbeInstaller
from unscathed.harness.search.checking.recorder import Recorder
from unscathed.harness.search.checking.simpler import simpler_plans
from unscathed.harness.search.checking.storage_plans import cut_answers
from unscathed.harness.search.loop import Attempt, Bounds, Subject

# A restart may wait for a timeout that no run without a fault meets.
_PATIENCE_S = 30.0
# For a launcher to notice a rank's death, and to start it again.
_REACTION_S = 5.0
# With no budget, for how long the first run may record nothing, as while it downloads its data.
_FIRST_SILENCE_S = 1800.0
# For nodes to notice the loss of one and meet again, or for a scheduler to requeue them.
_NODES_REACTION_S = 300.0
_SLOWDOWN = 5
_MOST_BASELINES = 5
# After a hang of a job that has no other process or thread, and so cannot notice it.
_HALTED_S = 0.2
_LEAST_PATIENCE_S = 1.0
# Enough to change a duration that a job rounds to seconds.
_LEAST_DELAY_S = 1.5


@dataclass(frozen=True)
class Scope(Bounds):
    cold: bool = False
    # These instead of our own, in a replay.
    plans: Sequence[FaultPlan] | None = None
    # Without them, checks that share a `ProbeInstaller` never import anything.
    cold_restarts: bool = True


class UnmodifiedJob(Subject):
    def __init__(self, installer: ProbeInstaller, job: Job, folder: Path, scope: Scope) -> None:
        super().__init__(scope)
        self._job, self._folder, self._scope = job, folder, scope
        self._recorder = Recorder(job, installer, folder)
        self._recorder.restarts_cold = scope.cold_restarts
        shown = masked_job(job, self._recorder.secrets)
        self._stored = StoredSearch(
            job=shown,
            sealed_job=None if shown == job else sealed_job(job),
            budget_s=scope.budget_s,
            max_plans=scope.max_plans,
            cold=scope.cold,
            has_ended=False,
        )
        # The causes that have been held against a job that differs from itself.
        self._repeated: set[tuple[str, str]] = set()
        self._cleanup = contextlib.ExitStack()

    def learn(self) -> None:
        self._store()
        if not (runs := self._run_baselines()):
            return
        self._expected = Expectations(runs, self._stored.job, read_back=set())
        with reading_files():
            problem = judge_baselines(self._expected).problem
        if problem and problem.ends_judging:
            return
        baseline = self._expected.baseline
        self._crash_states = CrashStates(baseline)
        times = [update.t for update in baseline.leader.updates]
        longest_step_s = max((b - a for a, b in itertools.pairwise(times)), default=0.0)
        self._recorder.patience_s = max(_LEAST_PATIENCE_S, _SLOWDOWN * longest_step_s)
        plans = self._plans()
        self._store(plans=(*self._stored.plans, *plans))
        self.planned.update(plan.family for plan in plans)

    def next_plan(self) -> FaultPlan | None:
        return next(iter(self._stored.plans[self._stored.tried :]), None)

    def attempt(self, plan: FaultPlan) -> Attempt:
        run, problem = self._run_plan(plan)
        if problem:
            outcome: PlanOutcome = "fail" if problem.verdict == "fail" else "inconclusive"
            return Attempt(outcome, problem.message, problem.cause)
        self._plan_to_cut_the_answer(plan, run.trial)
        return Attempt("pass" if run.trial.have_all_struck else "never struck")

    def simpler(self, faults: Faults) -> Iterable[Faults]:
        is_given = self._scope.plans or self._job.faults
        if is_given or self._job.contract == "lossy":
            return ()
        return simpler_plans(self._expected.baseline, faults)

    def finish(self, *, has_ended: bool, is_minimal: bool) -> None:
        self._cleanup.close()
        self._recorder.scrub()
        self._store(has_ended=has_ended)

    def _store(self, **changes: object) -> None:
        self._stored = self._stored.model_copy(update=changes)
        self._stored.store(self._folder / SEARCH_FILE)

    def _plans(self) -> list[FaultPlan]:
        baseline = self._expected.baseline
        if self._scope.plans:
            return [aimed_again(plan, baseline) for plan in self._scope.plans]
        if self._job.faults:
            faults = aimed(self._job, baseline, self._run_lead_in)
            return [FaultPlan(family=GIVEN, faults=faults, cold_restarts=True)]
        plans = plans_for(baseline, self._job, self._prepare_plans())
        distinct = self._crash_states.without_equals(plans)
        self._store(equal_states=len(plans) - len(distinct))
        return distinct

    def _plan_to_cut_the_answer(self, plan: FaultPlan, trial: Trial) -> None:
        """Only a run shows whether the job saves on a signal or an error."""
        family, plans = f"{plan.family} with a kill in their save", self._stored.plans
        is_given = self._scope.plans or self._job.faults
        is_open = not is_given and self._job.contract != "lossy"
        if plan.is_counted and is_open and family not in self.planned:
            more = [FaultPlan(family=family, faults=faults) for faults in cut_answers(trial)]
            self._store(plans=(*plans, *more))
            self.planned.update(added.family for added in more)

    def _prepare_plans(self) -> Trial | None:
        """Records the crash states, and returns a run that shows what a resume does to files."""
        baseline, recorder = self._expected.baseline, self._recorder
        folder = self._folder.resolve() / "recording"
        self._cleanup.enter_context(guarded_recording(folder, recorder.installer.scratch))
        faults = lead_in(baseline, self._job)
        wanted = filter(None, [faults, *(plan.faults for plan in plans_for(baseline, self._job))])
        limits = self._limits(self._expected.runs, starts=2, within_budget=True)
        self._crash_states.record(recorder, folder, limits, wanted)
        if not faults or self.left_s <= 0:
            return None
        plan = FaultPlan(family=LEAD_IN, faults=faults)
        limits = self._limits(self._expected.runs, starts=2, within_budget=True)
        return recorder.run(
            folder / "resume", limits, plan, crash_state=self._crash_states.of(plan)
        )

    def _run_lead_in(self, faults: Faults) -> InferredRun:
        run, _ = self._run_plan(plan := FaultPlan(family=LEAD_IN, faults=faults))
        self.say(LEAD_IN, f"{plan}, to see where the job resumes")
        return run

    def _run_baselines(self) -> list[Trial]:
        """The two baselines, if the job can give them."""
        recorder, installer = self._recorder, self._recorder.installer
        limits = Limits(self.left_s, math.inf if self._scope.budget_s else _FIRST_SILENCE_S)
        if why_unusable(first := self._run_baseline(1, limits)):
            return []
        recorder.updates = Baseline(first, first).updates
        # A preloader can only fork on this machine.
        may_preload = not self._scope.cold and self._job.backend == "local"
        if may_preload and not installer.is_preloading:
            log, deadline = first.folder / "logs" / "preloader.log", time.monotonic() + self.left_s
            installer.preload(
                recorder.last_shared, self._job.folder, log, recorder.secrets, deadline
            )
        second = self._run_baseline(2, self._limits([first], starts=1, within_budget=True))
        if installer.is_preloading and self.left_s > 0 and not self._is_faithful(first, second):
            self.say("baseline 2", "differs, perhaps since its imports were done ahead of it")
            installer.stop_preloading()
            limits = self._limits([first], starts=1, within_budget=True)
            second = self._run_baseline(3, limits, replaces=2)
        return [] if why_unusable(second) else [first, second]

    def _is_faithful(self, cold: Trial, preloaded: Trial) -> bool:
        if why_unusable(preloaded):
            return False
        return self._job.contract != "exact" or Baseline(cold, preloaded).repeats

    def _run_baseline(
        self, number: int, limits: Limits, replaces: int | None = None, pause_s: float = 0.0
    ) -> Trial:
        trial = self._recorder.run(self._folder / "baseline" / str(number), limits, pause_s=pause_s)
        self._store(baselines=(*(n for n in self._stored.baselines if n != replaces), number))
        if not why_unusable(trial):
            facts = Baseline(trial, trial)
            self.say(
                f"baseline {number}", f"{facts}, with {plural(len(facts.saves), 'save')} midway"
            )
        return trial

    def _limits(self, runs: Sequence[Trial], starts: int, within_budget: bool = False) -> Limits:
        """For a run that should be like `runs`."""
        usual_silence_s = max(run.longest_silence for run in runs)
        silence_s = _PATIENCE_S + _SLOWDOWN * usual_silence_s
        total_s = starts * (silence_s + _SLOWDOWN * max(run.ended - run.began for run in runs))
        total_s += starts * _NODES_REACTION_S * bool(self._job.nodes)
        total_s = min(total_s, self.left_s) if within_budget else total_s
        program = os.path.basename(self._job.replicas[0].command[0])
        is_alone = len(runs[0].processes) == 1 and program.startswith("python")
        halted_s = _HALTED_S if is_alone and not self._job.services else math.inf
        return Limits(total_s, silence_s, _REACTION_S + usual_silence_s, halted_s)

    def _run_plan(self, plan: FaultPlan) -> tuple[InferredRun, Finding | None]:
        """Runs it and any controls, and returns what keeps it from passing."""
        number, plans = self._stored.tried + 1, self._stored.plans
        if not plan.is_counted:
            self._store(plans=(*plans[: number - 1], plan, *plans[number - 1 :]))
        folder = self._folder / "target" / str(number)
        limits = self._limits(self._expected.runs[:2], starts=len(plan.faults) + 1)
        crash_state = self._crash_states.of(plan)
        trial = self._recorder.run(folder, limits, plan, crash_state=crash_state)
        self._expected.read_back |= templates_read([trial])
        while True:
            run, judgement = self._judge(trial, number)
            problem, control = judgement.problem, judgement.wanted_control
            if not control or (control in REPEATS and problem and problem.cause in self._repeated):
                break
            if control == REPEATS[0] and problem and self._may_be_a_time(problem):
                self._run_slower_baseline()
                if self._judge(trial, number)[1].problem != problem:
                    continue
            self._recorder.run(folder, limits, plan, control, crash_state=crash_state)
            shutil.rmtree(folder / control / "out", ignore_errors=True)
        self._store(tried=number)
        if not problem:
            # The checkpoints of a hundred runs would fill a disk.
            shutil.rmtree(folder / "out", ignore_errors=True)
        elif problem.may_be_chance:
            self._repeated.add(problem.cause)
        return run, problem

    def _judge(self, trial: Trial, number: int) -> tuple[InferredRun, Judgement]:
        with reading_files():
            run = InferredRun(self._expected, trial, number)
            return run, judge_plan(run)

    def _may_be_a_time(self, problem: Finding) -> bool:
        return problem.kind == FILES and len(self._expected.runs) < _MOST_BASELINES

    def _run_slower_baseline(self) -> None:
        """It shows which values in files are times, since those then differ with no fault too."""
        runs, baseline = self._expected.runs, self._expected.baseline
        pause_s = max(_LEAST_DELAY_S / baseline.updates, (baseline.step_s or 0) / 2)
        number = max(self._stored.baselines) + 1
        later = self._run_baseline(number, self._limits(runs, starts=2), pause_s=pause_s)
        self._expected = Expectations([*runs, later], self._stored.job, self._expected.read_back)
