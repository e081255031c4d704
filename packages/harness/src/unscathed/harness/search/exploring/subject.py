"""Running one plan after another against one baseline, on one cluster."""

import itertools
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from unscathed.comparison import verify
from unscathed.comparison.history import PhaseRecord, read_phase
from unscathed.core.record.exploration import EXPLORATION_FILE, Exploration
from unscathed.core.record.plan import PLAN_FILE
from unscathed.core.record.result import Result, Verdict
from unscathed.execution.nodes import Cluster
from unscathed.faults.planning import Faults
from unscathed.harness.scenarios.driver import OPTIONS_FILE, Driver

Subject = Callable[[Faults, float | None], Driver]
"""The job under test, given faults and a limit on recovery. It is all that the search knows."""


@dataclass(frozen=True)
class Trial:
    faults: Faults
    folder: Path
    result: Result
    record: PhaseRecord
    seconds: float

    @property
    def outcome(self) -> Verdict | Literal["never struck"]:
        doubts = {check.name for check in self.result.checks if check.verdict == "inconclusive"}
        is_spared = doubts == {"fired"} and not all(fault.fired for fault in self.result.faults)
        if self.result.verdict == "inconclusive" and is_spared:
            return "never struck"
        return self.result.verdict


class Trials:
    def __init__(self, subject: Subject, folder: Path, cluster: Cluster) -> None:
        self.recovery_limit_s: float | None = None
        self.cancelled = threading.Event()
        self._subject, self._folder, self._cluster = subject, folder, cluster
        self._numbers = itertools.count()
        self._judging = threading.Lock()

    def run_baseline(self) -> None:
        driver = self._driver(())
        driver.store_plan(self._folder)
        driver.run_quietly(self._folder, "baseline", self._cluster, self.cancelled.is_set)

    def run(self, faults: Faults) -> Trial:
        """Any thread may call this."""
        began, driver = time.monotonic(), self._driver(faults)
        (folder := self._folder / "plans" / str(next(self._numbers))).mkdir(parents=True)
        (folder / "baseline").symlink_to(Path("..", "..", "baseline"))
        driver.store_plan(folder)
        driver.run_quietly(folder, "target", self._cluster, self.cancelled.is_set)
        with self._judging:
            result = verify(folder)
        record = read_phase(folder, "target", driver.plan.phases[0])
        return Trial(faults, folder, result, record, time.monotonic() - began)

    def discard(self, trial: Trial) -> None:
        shutil.rmtree(trial.folder, ignore_errors=True)

    def keep_only(self, trial: Trial, exploration: Exploration) -> None:
        """Make the search's own folder that run's."""
        for name in (PLAN_FILE, OPTIONS_FILE, "target"):
            (trial.folder / name).replace(self._folder / name)
        exploration.store(self._folder / EXPLORATION_FILE)
        shutil.rmtree(self._folder / "plans", ignore_errors=True)

    def _driver(self, faults: Faults) -> Driver:
        driver = self._subject(faults, self.recovery_limit_s)
        # Any step may be the one that differs, so all are dumped.
        changes = {"dump_steps": None, "notes_points": True}
        phases = tuple(phase.model_copy(update=changes) for phase in driver.plan.phases)
        return replace(driver, plan=driver.plan.model_copy(update={"phases": phases}))
