"""The reference trainer as the subject of a search. All plans share a baseline and a cluster."""

import itertools
import math
import shutil
import threading
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from unscathed.comparison import verify
from unscathed.comparison.history import PhaseRecord, read_phase
from unscathed.core.faults.fault import Faults
from unscathed.core.record.exploration import EXPLORATION_FILE, Exploration, TriedPlan
from unscathed.core.record.plan import OPTIONS_FILE, PLAN_FILE
from unscathed.core.record.result import WORST_FIRST
from unscathed.core.record.search import FaultPlan
from unscathed.core.text import plural
from unscathed.execution.nodes import Cluster
from unscathed.faults.planning import Agenda, simpler_faults
from unscathed.harness.scenarios.driver import Driver
from unscathed.harness.scenarios.reference import Reference
from unscathed.harness.search.exploring.visits import visits_after_the_fault, visits_in
from unscathed.harness.search.loop import Attempt, Bounds, Subject
from unscathed.modes.machine import Machine

# One checkpoint lies behind it and one ahead, and a heal comes just after the first epoch's end.
_FIRST_FAULTS_STEP = 3
# A recovery may take this long, and this many times as long as a whole run with no fault.
_PATIENCE_S, _SLOWDOWN = 15, 3
# Above the limit at which a pretrained model's ranks count as hung.
_DENSE_RECOVERY_LIMIT_S = 120
_MOST_WORKERS = 8
_NO_FAULT = FaultPlan(family="no fault", faults=())


class _PlanRun(NamedTuple):
    folder: Path
    record: PhaseRecord
    seconds: float


class ExploredTrainer(Subject):
    """Its folder ends up as that of one run: the smallest that fails, or else the worst."""

    stops_at_first_failure, shrinking_share = True, 0.5

    def __init__(
        self, reference: Reference, cluster: Cluster, folder: Path, bounds: Bounds, seed: int
    ) -> None:
        super().__init__(bounds)
        self._reference, self._cluster, self._folder, self._seed = reference, cluster, folder, seed
        mode, cores = reference.mode, Machine.this().cores
        self._is_dense = mode.rollout == "dense"
        # One more than fill the cores, since a plan spends some of its time waiting.
        filling = min(2 * cores // (mode.world_size + mode.engines), cores)
        self.workers = 1 if self._is_dense else min(filling + 1, _MOST_WORKERS)
        self._recovery_limit_s: float | None = None
        self._agenda: Agenda | None = None
        self._numbers, self._judging = itertools.count(), threading.Lock()
        self._runs: dict[Faults, _PlanRun] = {}
        self._openers: set[Faults] = set()
        self._tried: list[TriedPlan] = []
        self._shrinking: list[TriedPlan] = []
        self._kept: _PlanRun | None = None

    def learn(self) -> None:
        driver = self._driver(())
        driver.store_plan(self._folder)
        driver.run_quietly(self._folder, "baseline", self._cluster, self.cancel)
        attempt, calm = self.attempt(_NO_FAULT), self._runs[()]
        self._kept = calm
        if attempt.outcome != "pass":
            self.take(_NO_FAULT, attempt)
            self.say("no fault", str(attempt))
            return
        visits = visits_in(calm.record.events, calm.record.plan.end_step)
        self.say("no fault", f"reached {plural(len({visit.point for visit in visits}), 'point')}")
        limit_s = math.ceil(_PATIENCE_S + _SLOWDOWN * calm.seconds)
        self._recovery_limit_s = max(limit_s, _DENSE_RECOVERY_LIMIT_S * self._is_dense)
        self._agenda = Agenda(visits, _FIRST_FAULTS_STEP, self._seed)
        self.planned = self._agenda.planned

    def next_plan(self) -> FaultPlan | None:
        if not (candidate := self._agenda and self._agenda.pop()):
            return None
        if candidate.opens:
            self._openers.add(candidate.faults)
        return FaultPlan(family=candidate.family, faults=candidate.faults)

    def attempt(self, plan: FaultPlan) -> Attempt:
        began, driver = time.monotonic(), self._driver(plan.faults)
        (folder := self._folder / "plans" / str(next(self._numbers))).mkdir(parents=True)
        (folder / "baseline").symlink_to(Path("..", "..", "baseline"))
        driver.store_plan(folder)
        driver.run_quietly(folder, "target", self._cluster, self.cancel)
        with self._judging:
            result = verify(folder)
        record = read_phase(folder, "target", driver.plan.phases[0])
        self._runs[plan.faults] = _PlanRun(folder, record, time.monotonic() - began)
        doubts = {check.name for check in result.checks if check.verdict == "inconclusive"}
        is_spared = doubts == {"fired"} and not all(fault.fired for fault in result.faults)
        return Attempt("never struck" if is_spared and result.verdict != "fail" else result.verdict)

    def take(self, plan: FaultPlan, attempt: Attempt) -> None:
        run, outcome = self._runs.pop(plan.faults), attempt.outcome
        if self._agenda and plan.faults in self._openers and outcome == "pass":
            events, cells = run.record.events, self._reference.mode.cells
            self._agenda.learn(plan.faults, *visits_after_the_fault(events, run.record.plan, cells))
        worst = min((WORST_FIRST.index(one.outcome) for one in self._tried), default=math.inf)
        if outcome == "fail" or WORST_FIRST.index(outcome) < worst:
            self._kept = run
        else:
            shutil.rmtree(run.folder, ignore_errors=True)
        specs, seconds = tuple(map(str, plan.faults)), round(run.seconds, 2)
        tried = TriedPlan(faults=specs, family=plan.family, outcome=outcome, seconds=seconds)
        (self._tried if plan.is_counted else self._shrinking).append(tried)

    def simpler(self, faults: Faults) -> Iterable[Faults]:
        # The run with no fault has passed.
        return filter(None, simpler_faults(faults))

    def finish(self, *, has_ended: bool, is_minimal: bool) -> None:
        if not self._kept:
            return
        for name in (PLAN_FILE, OPTIONS_FILE, "target"):
            (self._kept.folder / name).replace(self._folder / name)
        Exploration(
            budget_s=self.bounds.budget_s or 0,
            planned=dict(self.planned),
            tried=tuple(self._tried),
            shrinking=tuple(self._shrinking),
            is_minimal=is_minimal,
        ).store(self._folder / EXPLORATION_FILE)
        shutil.rmtree(self._folder / "plans", ignore_errors=True)

    def _driver(self, faults: Faults) -> Driver:
        driver = self._reference.with_faults(faults, self._recovery_limit_s)
        # Any step may be the one that differs, so all are dumped.
        changes = {"dump_steps": None, "notes_points": True}
        phases = tuple(phase.model_copy(update=changes) for phase in driver.plan.phases)
        return replace(driver, plan=driver.plan.model_copy(update={"phases": phases}))
