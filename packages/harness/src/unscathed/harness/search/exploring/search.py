"""The search: learn the points, try plans while the budget lasts, and shrink the first failure."""

import math
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from unscathed.core.record.exploration import Exploration, TriedPlan
from unscathed.core.text import plural
from unscathed.faults.planning import Agenda, Candidate, Faults, shrink, simpler_faults
from unscathed.harness import terminal
from unscathed.harness.search.exploring.subject import Trial, Trials
from unscathed.harness.search.exploring.visits import visits_after_the_fault, visits_in

# One checkpoint lies behind it and one ahead, and a heal comes just after the first epoch's end.
_FIRST_FAULTS_STEP = 3
# A recovery may take this long, and this many times as long as a whole run with no fault.
_PATIENCE_S, _SLOWDOWN = 15, 3
_SHRINKING_SHARE = 0.5
_WORST_FIRST = ("fail", "inconclusive", "pass", "never struck")


@dataclass(frozen=True)
class Scope:
    budget_s: float
    max_plans: int | None
    seed: int
    cells: int
    workers: int
    least_recovery_limit_s: float = 0


class Search:
    def __init__(self, trials: Trials, scope: Scope) -> None:
        self._trials, self._scope = trials, scope
        self._began = time.monotonic()
        self._tried: list[TriedPlan] = []
        self._shrinking: list[TriedPlan] = []
        self._shown: Trial | None = None
        self._planned: Mapping[str, int] = {}
        self._is_minimal = False

    def run(self) -> None:
        terminal.note(
            f"Running the job twice with no fault. The budget is {self._scope.budget_s:g} s."
        )
        self._trials.run_baseline()
        calm = self._trials.run(())
        try:
            self._search_from(calm)
        finally:
            # After an interrupt too, so that a failure which was found can be replayed.
            exploration = Exploration(
                budget_s=self._scope.budget_s,
                planned=dict(self._planned),
                tried=tuple(self._tried),
                shrinking=tuple(self._shrinking),
                is_minimal=self._is_minimal,
            )
            self._trials.keep_only(self._shown or calm, exploration)

    def _search_from(self, calm: Trial) -> None:
        if calm.outcome == "pass":
            visits = visits_in(calm.record.events, calm.record.plan.end_step)
            self._say("no fault", f"reached {plural(len({v.point for v in visits}), 'point')}")
            limit_s = math.ceil(_PATIENCE_S + _SLOWDOWN * calm.seconds)
            self._trials.recovery_limit_s = max(limit_s, self._scope.least_recovery_limit_s)
            agenda = Agenda(visits, _FIRST_FAULTS_STEP, self._scope.seed)
            self._planned = agenda.planned
            self._work_through(agenda)
        else:
            self._note("no fault", calm, "no fault", self._tried)
            self._shown = calm
        if self._shown and self._shown.outcome == "fail":
            self._is_minimal = self._shrink(self._shown.faults)

    @property
    def _elapsed_s(self) -> float:
        return time.monotonic() - self._began

    def _work_through(self, agenda: Agenda) -> None:
        running: dict[Future[Trial], Candidate] = {}
        with ThreadPoolExecutor(self._scope.workers) as pool:
            try:
                while not (self._shown and self._shown.outcome == "fail"):
                    while self._may_start(len(running)) and (candidate := agenda.pop()):
                        running[pool.submit(self._trials.run, candidate.faults)] = candidate
                    if not running:
                        break
                    for done in wait(running, return_when=FIRST_COMPLETED).done:
                        self._take(done.result(), running.pop(done), agenda)
            finally:
                self._trials.cancelled.set()
        self._trials.cancelled.clear()

    def _may_start(self, running: int) -> bool:
        scope = self._scope
        has_plans_left = len(self._tried) + running < (scope.max_plans or math.inf)
        return running < scope.workers and has_plans_left and self._elapsed_s < scope.budget_s

    def _take(self, trial: Trial, candidate: Candidate, agenda: Agenda) -> None:
        self._note(f"plan {len(self._tried) + 1}", trial, candidate.family, self._tried)
        if candidate.opens and trial.outcome == "pass":
            record = trial.record
            found = visits_after_the_fault(record.events, record.plan, self._scope.cells)
            agenda.learn(trial.faults, *found)
        worse = _WORST_FIRST.index(trial.outcome)
        if self._shown is None or worse < _WORST_FIRST.index(self._shown.outcome):
            self._shown = trial
        else:
            self._trials.discard(trial)

    def _shrink(self, faults: Faults) -> bool:
        budget_s = self._scope.budget_s
        until_s = max(budget_s, self._elapsed_s + _SHRINKING_SHARE * budget_s)

        def fails(simpler: Faults) -> bool:
            # The run with no fault has passed.
            if not simpler:
                return False
            trial = self._trials.run(simpler)
            self._note("shrinking", trial, "shrinking", self._shrinking)
            if trial.outcome == "fail":
                self._shown = trial
            else:
                self._trials.discard(trial)
            return self._shown is trial

        return shrink(faults, simpler_faults, fails, lambda: self._elapsed_s < until_s)[1]

    def _note(self, label: str, trial: Trial, family: str, log: list[TriedPlan]) -> None:
        specs, seconds = tuple(map(str, trial.faults)), round(trial.seconds, 2)
        log.append(TriedPlan(faults=specs, family=family, outcome=trial.outcome, seconds=seconds))
        word = {"pass": "survived", "fail": "FAIL"}.get(trial.outcome, trial.outcome)
        plan = ", then ".join(map(str, trial.record.plan.faults))
        self._say(label, f"{plan}: {word}" if plan else word)

    def _say(self, label: str, text: str) -> None:
        terminal.note(f"{label:<10} {self._elapsed_s:6.1f} s  {text}")
