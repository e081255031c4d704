"""The search: two runs with no fault, and then one plan after another."""

import functools
import math
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.comparison.checks import FILES, Flaw, Judgement
from unscathed.comparison.formats import reading_files
from unscathed.comparison.history import Baseline, Trial, templates_read, why_unusable
from unscathed.comparison.verdicts import Judge
from unscathed.core.record.search import REPEATS, SEARCH_FILE, SHRINKING, FaultPlan, Job, Search
from unscathed.core.text import brief, plural
from unscathed.execution.jobs import Limits
from unscathed.faults.planning import shrink
from unscathed.harness import terminal
from unscathed.harness.search.checking.job_secrets import masked_job, sealed_job
from unscathed.harness.search.checking.planner import Faults, plans_for
from unscathed.harness.search.checking.probe_installer import ProbeInstaller
from unscathed.harness.search.checking.recorder import Runner
from unscathed.harness.search.checking.simpler import simpler_triggers

# A restart may wait for a timeout that no run without a fault meets.
_PATIENCE_S = 30.0
# For a launcher to notice a rank's death, and to start it again.
_REACTION_S = 5.0
# With no budget, for how long the first run may record nothing, as while it downloads its data.
_FIRST_SILENCE_S = 1800.0
_SLOWDOWN = 5
_SHRINKING_SHARE = 0.25
_MOST_BASELINES = 5
# Enough to change a duration that a job rounds to seconds.
_LEAST_DELAY_S = 1.5

Cause = tuple[str, str]
"""A flaw's check and its kind."""


@dataclass(frozen=True)
class Scope:
    budget_s: float | None = None
    max_plans: int | None = None
    cold: bool = False
    # These instead of our own.
    plans: Sequence[FaultPlan] | None = None
    # Without them, checks that share a `ProbeInstaller` never import anything.
    cold_restarts: bool = True


def search(job: Job, folder: Path, scope: Scope) -> None:
    # A socket's path is short, which $TMPDIR need not be.
    with tempfile.TemporaryDirectory(prefix="unscathed-", dir="/tmp") as scratch:
        guest = ProbeInstaller(Path(scratch))
        try:
            search_with(guest, job, folder, scope)
        finally:
            guest.stop_preloading()


def search_with(guest: ProbeInstaller, job: Job, folder: Path, scope: Scope) -> None:
    runner = Runner(job, guest)
    try:
        _Search(runner, folder, scope).run()
    finally:
        runner.scrub()


class _Search:
    def __init__(self, runner: Runner, folder: Path, scope: Scope) -> None:
        self._runner, self._folder, self._scope = runner, folder, scope
        self._began = time.monotonic()
        shown = masked_job(runner.job, runner.secrets)
        self._stored = Search(
            job=shown,
            sealed_job=None if shown == runner.job else sealed_job(runner.job),
            budget_s=scope.budget_s,
            max_plans=scope.max_plans,
            cold=scope.cold,
            has_ended=False,
        )
        self._read_back: set[str] = set()
        # What each plan has failed of.
        self._causes: dict[Faults, Cause | None] = {}
        # The flaws that have been held against a job that differs from itself.
        self._repeated: set[Cause] = set()

    def run(self) -> None:
        self._store()
        budget = f" The budget is {self._scope.budget_s:g} s." if self._scope.budget_s else ""
        terminal.note(f"Running the job twice with no fault.{budget}")
        if runs := self._learn():
            self._judge = Judge(runs, self._stored.job)
            with reading_files():
                obstacle = self._judge.obstacle
            if not obstacle:
                self._try_plans()
        self._store(has_ended=True)

    @property
    def _left_s(self) -> float:
        return self._began + (self._scope.budget_s or math.inf) - time.monotonic()

    def _store(self, **changes: object) -> None:
        self._stored = self._stored.model_copy(update=changes)
        self._stored.store(self._folder / SEARCH_FILE)

    def _say(self, label: str, text: str) -> None:
        terminal.note(f"{label:<12} {time.monotonic() - self._began:6.1f} s  {text}")

    def _learn(self) -> list[Trial]:
        """The two baselines, if the job can give them."""
        runner, contract = self._runner, self._runner.job.contract
        limits = Limits(self._left_s, math.inf if self._scope.budget_s else _FIRST_SILENCE_S)
        if why_unusable(first := self._run_baseline(1, limits)):
            return []
        runner.updates = Baseline(first, first).updates
        if not self._scope.cold and not runner.guest.is_preloading:
            log, deadline = first.folder / "logs" / "preloader.log", time.monotonic() + self._left_s
            runner.guest.preload(
                runner.last_shared, runner.job.folder, log, runner.secrets, deadline
            )
        second = self._run_baseline(2, self._limits([first], starts=1, within_budget=True))
        if (
            runner.guest.is_preloading
            and self._left_s > 0
            and not _is_faithful(first, second, contract)
        ):
            self._say("baseline 2", "differs, perhaps since its imports were done ahead of it")
            runner.guest.stop_preloading()
            limits = self._limits([first], starts=1, within_budget=True)
            second = self._run_baseline(3, limits, replaces=2)
        return [] if why_unusable(second) else [first, second]

    def _run_baseline(
        self, number: int, limits: Limits, replaces: int | None = None, pause_s: float = 0.0
    ) -> Trial:
        trial = self._runner.run(self._folder / "baseline" / str(number), limits, pause_s=pause_s)
        self._store(baselines=(*(n for n in self._stored.baselines if n != replaces), number))
        if not why_unusable(trial):
            facts = Baseline(trial, trial)
            found = f"{plural(facts.steps[-1], 'step')} on {plural(len(facts.processes), 'rank')}"
            self._say(
                f"baseline {number}", f"{found}, with {plural(len(facts.saves), 'save')} midway"
            )
        return trial

    def _limits(self, runs: Sequence[Trial], starts: int, within_budget: bool = False) -> Limits:
        """For a run that should be like `runs`."""
        usual_silence_s = max(run.longest_silence for run in runs)
        silence_s = _PATIENCE_S + _SLOWDOWN * usual_silence_s
        total_s = starts * (silence_s + _SLOWDOWN * max(run.ended - run.began for run in runs))
        total_s = min(total_s, self._left_s) if within_budget else total_s
        return Limits(total_s, silence_s, _REACTION_S + usual_silence_s)

    def _try_plans(self) -> None:
        scope = self._scope
        plans = scope.plans or plans_for(self._judge.baseline, self._judge.contract)
        if not scope.cold_restarts:
            plans = [plan.model_copy(update={"cold_restarts": False}) for plan in plans]
        self._store(plans=tuple(plans))
        wanted, took = plans[: scope.max_plans], list[float]()
        terminal.note(f"Trying {len(wanted)} of {plural(len(plans), 'plan')}.")
        for number, plan in enumerate(wanted, 1):
            # The first is worth overrunning the budget for, since without it all was for nothing.
            if self._left_s <= (statistics.median(took) if took else 0):
                break
            began = time.monotonic()
            outcome = self._try(plan)
            took.append(time.monotonic() - began)
            left_s = min(statistics.median(took) * (len(wanted) - number), max(self._left_s, 0))
            self._say(f"plan {number}/{len(plans)}", f"{_duration(left_s)} left  {plan}: {outcome}")
        if not scope.plans and self._judge.contract != "lossy":
            self._shrink_each_cause()

    def _try(self, plan: FaultPlan) -> str:
        """Returns how it went, in a few words."""
        number = self._stored.tried + 1
        folder = self._folder / "target" / str(number)
        limits = self._limits(self._judge.runs[:2], starts=len(plan.triggers) + 1)
        trial = self._runner.run(folder, limits, plan)
        self._read_back |= templates_read([trial])
        while True:
            with reading_files():
                judgement = self._judge.judge(trial, self._read_back)
            flaw, control = judgement.flaw, judgement.wanted_control
            if not control or (control in REPEATS and flaw and _cause(flaw) in self._repeated):
                break
            if not (control == REPEATS[0] and flaw and self._was_the_time(trial, flaw)):
                self._runner.run(folder, limits, plan, control)
                shutil.rmtree(folder / control / "out", ignore_errors=True)
        self._store(tried=number)
        self._repeated |= {_cause(flaw)} if flaw and flaw.may_be_chance else set()
        self._causes[plan.triggers] = _cause(flaw) if flaw and flaw.verdict == "fail" else None
        if not flaw:
            # The checkpoints of a hundred runs would fill a disk.
            shutil.rmtree(folder / "out", ignore_errors=True)
        return _in_a_word(judgement, trial)

    def _was_the_time(self, trial: Trial, flaw: Flaw) -> bool:
        """Whether a value in a file differs in a later and slower run with no fault too."""
        runs = self._judge.runs
        if flaw.kind != FILES or len(runs) >= _MOST_BASELINES:
            return False
        baseline, number = self._judge.baseline, max(self._stored.baselines) + 1
        pause_s = max(_LEAST_DELAY_S / baseline.updates, (baseline.step_s or 0) / 2)
        later = self._run_baseline(number, self._limits(runs, starts=2), pause_s=pause_s)
        self._judge = Judge([*runs, later], self._stored.job)
        with reading_files():
            return self._judge.judge(trial, self._read_back).flaw != flaw

    def _shrink_each_cause(self) -> None:
        budget_s = self._scope.budget_s or math.inf
        until = time.monotonic() + max(self._left_s, _SHRINKING_SHARE * budget_s)

        def shows(cause: Cause, triggers: Faults) -> bool:
            if triggers not in self._causes:
                plans, plan = (
                    list(self._stored.plans),
                    FaultPlan(family=SHRINKING, triggers=triggers),
                )
                plans.insert(self._stored.tried, plan)
                self._store(plans=tuple(plans))
                self._say(SHRINKING, f"{plan}: {self._try(plan)}")
            return self._causes[triggers] == cause

        shortest_first = sorted(self._causes.items(), key=lambda tried: len(tried[0]))
        starts = {cause: triggers for triggers, cause in reversed(shortest_first) if cause}
        simpler = functools.partial(simpler_triggers, self._judge.baseline)
        for cause, plan in starts.items():
            shrink(plan, simpler, functools.partial(shows, cause), lambda: time.monotonic() < until)


def _cause(flaw: Flaw) -> Cause:
    return flaw.check, flaw.kind


def _is_faithful(cold: Trial, preloaded: Trial, contract: str) -> bool:
    if why_unusable(preloaded):
        return False
    baseline = Baseline(cold, preloaded)
    return contract != "exact" or baseline.repeats


def _duration(seconds: float) -> str:
    return f"{seconds:3.0f} s" if seconds < 600 else f"{seconds / 60:.0f} min"


def _in_a_word(judgement: Judgement, trial: Trial) -> str:
    if flaw := judgement.flaw:
        return f"{flaw.verdict.upper()}, {brief(flaw.message, 100)}"
    return "never struck" if len(trial.fired) < len(trial.triggers) else "survived"
