"""An unmodified job as the subject of a search. Every run of it is stored in the check's folder."""

import contextlib
import functools
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.comparison.checks import Finding
from unscathed.comparison.formats import reading_files
from unscathed.comparison.history import Expectations, InferredRun, Trial
from unscathed.comparison.verdicts import judge_baselines
from unscathed.core.errors import UsageError
from unscathed.core.faults.fault import Faults
from unscathed.core.record.result import PlanOutcome
from unscathed.core.record.search import GIVEN, LEAD_IN, SEARCH_FILE, FaultPlan, Job, StoredSearch
from unscathed.execution.jobs import guarded_recording
from unscathed.harness import terminal
from unscathed.harness.search.checking.aiming import aimed, aimed_again
from unscathed.harness.search.checking.baselines import Baselines, limits_like
from unscathed.harness.search.checking.evidence import thin_baselines
from unscathed.harness.search.checking.job_secrets import masked_job, sealed_job
from unscathed.harness.search.checking.knowledge import knowledge_of
from unscathed.harness.search.checking.lanes import Lanes, lanes_carried, why_one_at_a_time
from unscathed.harness.search.checking.out_folder import OutFolder, out_folder
from unscathed.harness.search.checking.plan_runs import PlanRuns
from unscathed.harness.search.checking.planner import lead_in, plans_for
from unscathed.harness.search.checking.probe_installer import ProbeInstaller
from unscathed.harness.search.checking.proving import Prover
from unscathed.harness.search.checking.recorder import Recorder
from unscathed.harness.search.checking.simpler import simpler_plans
from unscathed.harness.search.checking.storage_plans import cut_answers
from unscathed.harness.search.loop import Attempt, Bounds, Subject

# Fewer plans do not make up for the imports of another lane.
_PLANS_FOR_A_LANE = 8


@dataclass(frozen=True)
class Scope(Bounds):
    cold: bool = False
    # These instead of our own, in a replay.
    plans: Sequence[FaultPlan] | None = None
    # Without them, checks that share a `ProbeInstaller` never import anything.
    cold_restarts: bool = True
    # How many plans may run at a time. None for as many as the machine carries.
    jobs: int | None = None
    fail_fast: bool = False
    proves_causes: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"--jobs is {self.jobs}. Give 1 or more.")


class UnmodifiedJob(Subject):
    def __init__(self, installer: ProbeInstaller, job: Job, folder: Path, scope: Scope) -> None:
        super().__init__(scope)
        self.stops_at_first_failure = scope.fail_fast
        self._job, self._folder, self._scope = job, folder, scope
        self._cleanup, self._storing = contextlib.ExitStack(), threading.RLock()
        out = self._cleanup.enter_context(out_folder(job, folder))
        self._recorder = Recorder(job, installer, out)
        self._recorder.restarts_cold = scope.cold_restarts
        self._lanes = Lanes(self._recorder)
        shown = masked_job(job, self._recorder.secrets)
        self._stored = StoredSearch(
            job=shown,
            sealed_job=None if shown == job else sealed_job(job),
            budget_s=scope.budget_s,
            max_plans=scope.max_plans,
            fails_fast=scope.fail_fast,
            cold=scope.cold,
            has_ended=False,
        )
        # The number of each plan that has begun, and what keeps each that has ended from passing.
        self._numbers: dict[int, int] = {}
        self._problems: dict[int, Finding | None] = {}
        self._failed: dict[Faults, tuple[FaultPlan, InferredRun, Finding]] = {}

    def learn(self) -> None:
        self._store()
        baselines = Baselines(self, self._job, self._folder, lambda n: self._store(baselines=n))
        if not (runs := baselines.run_two(self._recorder, self._scope.cold)):
            return
        expected = Expectations(runs, self._stored.job, set(), self._folder)
        with reading_files():
            problem = judge_baselines(expected).problem
        if problem and problem.ends_judging:
            return
        self._recorder.learn(runs[1], knowledge_of(expected, self._recorder.installer.scratch))
        self._runs = PlanRuns(expected, baselines, self._lanes, self._folder)
        self._prover = Prover(self._recorder, self._runs)
        self._add_lanes(runs[1])
        if self._job.allow:
            self._store(allowed=self._prover.allow(self._job.allow))
        plans = self._plans()
        self._store(plans=(*self._stored.plans, *plans))
        self.planned.update(plan.family for plan in plans)

    def next_plan(self) -> FaultPlan | None:
        with self._storing:
            for plan in self._stored.plans[len(self._numbers) :][:1]:
                self._numbers[id(plan)] = len(self._numbers) + 1
                return plan
        return None

    def attempt(self, plan: FaultPlan) -> Attempt:
        run, problem = self._run_plan(plan)
        if problem:
            outcome: PlanOutcome = "fail" if problem.verdict == "fail" else "inconclusive"
            if outcome == "fail":
                self._failed[plan.faults] = plan, run, problem
            return Attempt(outcome, problem.message, problem.cause)
        self._plan_to_cut_the_answer(plan, run.trial)
        return Attempt("pass" if run.trial.have_all_struck else "never struck")

    def simpler(self, faults: Faults) -> Iterable[Faults]:
        if self._is_given or self._job.contract == "lossy":
            return ()
        return simpler_plans(self._runs.expected.baseline, faults)

    def explain(self, faults: Faults) -> None:
        if self._scope.proves_causes:
            self._recorder.is_cancelled = bool
            self._prover.prove(*self._failed[faults], say=functools.partial(self.say, "proving"))

    def finish(self, *, has_ended: bool, is_minimal: bool) -> None:
        self._cleanup.close()
        self._recorder.scrub()
        if has_ended and self._problems and not any(self._problems.values()):
            thin_baselines(self._folder)
        self._store(has_ended=has_ended)

    @property
    def _is_given(self) -> bool:
        return bool(self._scope.plans or self._job.faults)

    def _store(self, **changes: object) -> None:
        with self._storing:
            self._stored = self._stored.model_copy(update=changes)
            self._stored.store(self._folder / SEARCH_FILE)

    def _add_lanes(self, run: Trial) -> None:
        scope, first = self._scope, self._recorder
        wanted = lanes_carried(run)
        if plans := len(scope.plans or self._job.faults[:1]) or scope.max_plans:
            wanted = min(wanted, plans // _PLANS_FOR_A_LANE)
        if (wanted := scope.jobs or wanted) < 2:
            return
        if why := why_one_at_a_time(self._job, run, first.out.path, first.changed_outside):
            if scope.jobs:
                terminal.note(f"The plans of this job run one at a time, since {why}.")
            return
        for number in range(2, wanted + 1):
            installer = self._cleanup.enter_context(first.installer.sibling())
            if first.installer.is_preloading:
                installer.start_preloaders(run.folder / "logs" / "preloader.log", count=1)
            self._lanes.add(
                first.beside(installer, OutFolder(self._folder.resolve() / f"out-{number}"))
            )
        self.workers = wanted

    def _plans(self) -> list[FaultPlan]:
        baseline = self._runs.expected.baseline
        if self._scope.plans:
            return [aimed_again(plan, baseline) for plan in self._scope.plans]
        if self._job.faults:
            faults = aimed(self._job, baseline, self._run_lead_in)
            return [FaultPlan(family=GIVEN, faults=faults, cold_restarts=True)]
        plans = plans_for(baseline, self._job, self._prepare_plans())
        distinct = self._runs.crash_states.without_equals(plans)
        self._store(equal_states=len(plans) - len(distinct))
        if self._scope.fail_fast:
            # A plan with a cold restart takes as long as ten others.
            distinct.sort(key=lambda plan: plan.cold_restarts)
        return distinct

    def _plan_to_cut_the_answer(self, plan: FaultPlan, trial: Trial) -> None:
        """Only a run shows whether the job saves on a signal or an error."""
        family = f"{plan.family} with a kill in their save"
        is_open = not self._is_given and self._job.contract != "lossy"
        with self._storing:
            if plan.is_counted and is_open and family not in self.planned:
                more = [FaultPlan(family=family, faults=faults) for faults in cut_answers(trial)]
                self._store(plans=(*self._stored.plans, *more))
                self.planned.update(added.family for added in more)

    def _prepare_plans(self) -> Trial | None:
        """Records the crash states, and returns a run that shows what a resume does to files."""
        expected, recorder, states = self._runs.expected, self._recorder, self._runs.crash_states
        folder = self._folder.resolve() / "recording"
        self._cleanup.enter_context(guarded_recording(folder, recorder.installer.scratch))
        faults = lead_in(expected.baseline, self._job)
        others = (plan.faults for plan in plans_for(expected.baseline, self._job))
        limits = limits_like(self._job, expected.runs, 2, self.left_s)
        states.record(recorder, folder, limits, filter(None, [faults, *others]))
        if not faults or self.left_s <= 0:
            return None
        plan = FaultPlan(family=LEAD_IN, faults=faults)
        limits = limits_like(self._job, expected.runs, 2, self.left_s)
        return recorder.run(
            folder / "resume", limits, plan, crash_state=states.of(plan), ends_on_rejoining=True
        )

    def _run_lead_in(self, faults: Faults) -> InferredRun:
        run, _ = self._run_plan(plan := FaultPlan(family=LEAD_IN, faults=faults))
        self.say(LEAD_IN, f"{plan}, to see where the job resumes")
        return run

    def _run_plan(self, plan: FaultPlan) -> tuple[InferredRun, Finding | None]:
        if not plan.is_counted:
            # Nothing else is running. It goes before the plans that have not begun.
            plans, tried = self._stored.plans, self._stored.tried
            self._numbers[id(plan)] = tried + 1
            self._store(plans=(*plans[:tried], plan, *plans[tried:]))
        number = self._numbers[id(plan)]
        run, problem = self._runs.run(plan, number, self._is_cancelled)
        with self._storing:
            self._problems[number], tried = problem, self._stored.tried
            while tried + 1 in self._problems:
                tried += 1
            self._store(tried=tried)
        return run, problem

    def _is_cancelled(self) -> bool:
        """After a failure the plans that have begun go on, so that no gap is left in the record."""
        return self.cancel.is_set() and not (self.stops_at_first_failure and self._failed)
