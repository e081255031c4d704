"""The search: two runs with no fault, and then one plan after another while the budget lasts."""

import functools
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.comparison.formats.sources import reading_files
from unscathed.comparison.trials.baseline import Baseline, why_unusable
from unscathed.comparison.trials.findings import Judgement
from unscathed.comparison.trials.judge import Judge
from unscathed.comparison.trials.saves import templates_read
from unscathed.comparison.trials.trial import Trial
from unscathed.core.record.search import (
    CONTROL_FOLDER,
    SEARCH_FILE,
    SHRINKING,
    Job,
    Search,
    SearchPlan,
)
from unscathed.core.text import brief, plural
from unscathed.execution.trial import Limits
from unscathed.faults.shrinking import shrink
from unscathed.harness import terminal
from unscathed.harness.checking.guest import Guest
from unscathed.harness.checking.job_secrets import masked_job, sealed_job
from unscathed.harness.checking.plans import Faults, plans_for
from unscathed.harness.checking.runner import Runner
from unscathed.harness.checking.simpler import simpler_triggers

# A restart may wait for a timeout that no run without a fault meets.
_PATIENCE_S = 30.0
_SLOWDOWN = 5
_SHRINKING_SHARE = 0.25


@dataclass(frozen=True)
class Scope:
    budget_s: float
    max_plans: int | None = None
    cold: bool = False
    # These instead of our own.
    plans: Sequence[SearchPlan] | None = None


def search(job: Job, folder: Path, scope: Scope) -> None:
    # A socket's path is short, which $TMPDIR need not be.
    with tempfile.TemporaryDirectory(prefix="unscathed-", dir="/tmp") as scratch:
        guest = Guest(Path(scratch))
        try:
            search_with(guest, job, folder, scope)
        finally:
            guest.stop_preloading()


def search_with(guest: Guest, job: Job, folder: Path, scope: Scope) -> None:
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
        sealed = None if shown == runner.job else sealed_job(runner.job)
        self._stored = Search(
            job=shown, sealed_job=sealed, budget_s=scope.budget_s, cold=scope.cold
        )
        self._read_back: set[str] = set()
        # The check and the kind of failure that each plan has shown.
        self._causes: dict[Faults, tuple[str, str] | None] = {}

    def run(self) -> None:
        self._store()
        terminal.note(
            f"Running the job twice with no fault. The budget is {self._scope.budget_s:g} s."
        )
        if baseline := self._learn():
            judge = Judge(baseline, self._runner.job.contract)
            if not judge.obstacle:
                self._runner.baseline = baseline
                self._try_plans(judge)

    @property
    def _left_s(self) -> float:
        return self._began + self._scope.budget_s - time.monotonic()

    def _store(self, **changes: object) -> None:
        self._stored = self._stored.model_copy(update=changes)
        self._stored.store(self._folder / SEARCH_FILE)

    def _say(self, label: str, text: str) -> None:
        terminal.note(f"{label:<12} {time.monotonic() - self._began:6.1f} s  {text}")

    def _learn(self) -> Baseline | None:
        runner, contract = self._runner, self._runner.job.contract
        if why_unusable(first := self._run_baseline(1)):
            return None
        runner.baseline = Baseline(first, first)
        runner.dumps_gradients_at = _likely_resumes(runner.baseline)
        if not self._scope.cold and not runner.guest.is_preloading:
            log, deadline = first.folder / "logs" / "preloader.log", time.monotonic() + self._left_s
            runner.guest.preload(
                runner.last_shared, runner.job.folder, log, runner.secrets, deadline
            )
        second = self._run_baseline(2)
        if (
            runner.guest.is_preloading
            and self._left_s > 0
            and not _is_faithful(first, second, contract)
        ):
            self._say("baseline 2", "differs, perhaps since its imports were done ahead of it")
            runner.guest.stop_preloading()
            second = self._run_baseline(3)
        return None if why_unusable(second) else Baseline(first, second)

    def _run_baseline(self, number: int) -> Trial:
        trial = self._runner.run(self._folder / "baseline" / str(number), Limits(self._left_s))
        self._store(baselines=(1, number) if number > 1 else (1,))
        if not why_unusable(trial):
            facts = Baseline(trial, trial)
            found = f"{plural(facts.steps[-1], 'step')} on {plural(len(facts.lives), 'rank')}"
            self._say(
                f"baseline {number}", f"{found}, with {plural(len(facts.saves), 'save')} midway"
            )
        return trial

    def _try_plans(self, judge: Judge) -> None:
        baseline, scope = judge.baseline, self._scope
        plans = scope.plans or plans_for(baseline, judge.contract)
        self._store(plans=tuple(plans))
        wanted = plans[: scope.max_plans]
        second = baseline.second
        whole_s = second.ended - second.began
        start_s = whole_s - (baseline.leader.updates[-1].t - baseline.leader.updates[0].t)
        self._announce(len(plans), [whole_s + start_s * len(plan.triggers) for plan in wanted])
        took: list[float] = []
        for number, plan in enumerate(wanted, 1):
            # The first is worth overrunning the budget for, since without it all was for nothing.
            if self._left_s <= (statistics.median(took) if took else 0):
                break
            trial = self._try(judge, plan, f"plan {number}/{len(plans)}")
            took.append(trial.ended - trial.began)
        if not scope.plans and judge.contract != "lossy":
            self._shrink_each_cause(judge)

    def _try(self, judge: Judge, plan: SearchPlan, label: str) -> Trial:
        runs, number = (judge.baseline.first, judge.baseline.second), self._stored.tried + 1
        silence_s = _PATIENCE_S + _SLOWDOWN * max(run.longest_silence for run in runs)
        longest_s = max(run.ended - run.began for run in runs)
        total_s = (len(plan.triggers) + 1) * (silence_s + _SLOWDOWN * longest_s)
        folder = self._folder / "target" / str(number)
        trial = self._runner.run(folder, Limits(total_s, silence_s), plan.triggers)
        self._read_back |= templates_read([trial])
        self._store(tried=number)
        with reading_files():
            judgement = judge.judge(trial, self._read_back)
        self._say(label, f"{plan}: {_in_a_word(judgement, trial)}")
        flaw = judgement.flaw
        self._causes[plan.triggers] = (
            (flaw.check, flaw.kind) if flaw and flaw.verdict == "fail" else None
        )
        if not flaw:
            # The checkpoints of a hundred runs would fill a disk.
            for run in (folder, folder / CONTROL_FOLDER):
                shutil.rmtree(run / "out", ignore_errors=True)
        return trial

    def _shrink_each_cause(self, judge: Judge) -> None:
        until = time.monotonic() + max(self._left_s, _SHRINKING_SHARE * self._scope.budget_s)

        def shows(cause: tuple[str, str], triggers: Faults) -> bool:
            if triggers not in self._causes:
                plans = list(self._stored.plans)
                plans.insert(self._stored.tried, SearchPlan(family=SHRINKING, triggers=triggers))
                self._store(plans=tuple(plans))
                self._try(judge, plans[self._stored.tried], SHRINKING)
            return self._causes[triggers] == cause

        shortest_first = sorted(self._causes.items(), key=lambda tried: len(tried[0]))
        starts = {cause: triggers for triggers, cause in reversed(shortest_first) if cause}
        simpler = functools.partial(simpler_triggers, judge.baseline)
        for cause, plan in starts.items():
            shrink(plan, simpler, functools.partial(shows, cause), lambda: time.monotonic() < until)

    def _announce(self, planned: int, estimates: list[float]) -> None:
        left_s, needed_s = max(self._left_s, 0), sum(estimates)
        if needed_s <= left_s:
            text = (
                f"{len(estimates)} of {plural(planned, 'plan')} will take about {needed_s:.0f} s."
            )
        else:
            fitting = int(len(estimates) * left_s / needed_s)
            text = (
                f"About {fitting} of {plural(planned, 'plan')} fit in the {left_s:.0f} s that are "
                f"left. All would take about {needed_s:.0f} s."
            )
        terminal.note(text)


def _likely_resumes(baseline: Baseline) -> list[int]:
    """Around each save. A preempted job saves a little later, and a background one earlier."""
    return sorted({save.position + by for save in baseline.saves for by in range(-1, 4)})


def _is_faithful(cold: Trial, preloaded: Trial, contract: str) -> bool:
    if why_unusable(preloaded):
        return False
    baseline = Baseline(cold, preloaded)
    return contract != "exact" or baseline.repeats


def _in_a_word(judgement: Judgement, trial: Trial) -> str:
    if flaw := judgement.flaw:
        return f"{flaw.verdict.upper()}, {brief(flaw.message, 100)}"
    if len(trial.fired) < len(trial.triggers):
        return "never struck"
    return "equal but for rounding" if judgement.rounded else "survived"
