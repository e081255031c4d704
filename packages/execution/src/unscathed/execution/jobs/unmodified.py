"""Running an unmodified job, whose processes tell of their faults through marks."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from unscathed.core.faults.fault import Fault
from unscathed.core.marks import REACHED_END, RESTARTED, WENT_ON, faults_fired, is_marked
from unscathed.core.probe_config import CELL_VARIABLE, ProbeConfig
from unscathed.core.record.search import Job, Launch
from unscathed.core.secrets import Secrets
from unscathed.execution.guarding.undo_log import UndoLog
from unscathed.execution.jobs.placeholders import Placeholders
from unscathed.execution.jobs.runner import Interruption, JobRunner, RestartPolicy
from unscathed.execution.jobs.services import running_services
from unscathed.execution.process import LoggedProcess

_LOOK_FOR_EVENTS_S = 0.5
# A job need not be able to go on without all its replicas.
_LONGEST_ABSENCE_S = 10.0


@dataclass(frozen=True)
class Limits:
    total_s: float
    # For how long the job may record nothing.
    silence_s: float = float("inf")
    # The same after a rank's death, when its peers may be waiting for it in a collective.
    blocked_s: float = float("inf")


@dataclass
class UnmodifiedRun(RestartPolicy):
    """Restarts the job after each fault, as a scheduler would, unless its launcher has done so."""

    job: Job
    config: ProbeConfig
    # From the job's variables, those with which its processes attach.
    attaching: Callable[[Mapping[str, str]], Mapping[str, str]]
    # Ends the job's processes that do not descend from its commands.
    sweep: Callable[[], None]
    limits: Limits
    secrets: Secrets
    outside: UndoLog
    # Whether a restart is to find nothing of what training has written outside {out}.
    forgets_saves: bool

    def __post_init__(self) -> None:
        self.cells, self.heals_live = self.config.cells, self.config.heals_live
        self._folder, self._shared = Path(self.config.folder), self.config.shared
        self._scratch = Path(self._shared).parent
        self._placeholders = Placeholders(Path(self.config.out))
        # For each replica, how many faults had struck when it last started.
        self._faults_before: dict[int, int] = {}
        self._looked = self._heard = 0.0
        self._recorded = 0

    def run(self) -> tuple[Launch, ...]:
        logs = self._folder / "logs"
        with running_services(self.job, self._placeholders, logs, self.secrets, self._scratch):
            return JobRunner(self, self._folder, self.limits.total_s).run()

    def start(self, cell: int, earlier_starts: int) -> LoggedProcess:
        replica, fill = self.job.replicas[cell], self._placeholders
        command = (earlier_starts and replica.restart_command) or replica.command
        env = fill.in_env({"PYTHONUNBUFFERED": "1", **self.job.env, **replica.env}, cell)
        env |= {**self.attaching(env), CELL_VARIABLE: str(cell)}
        log = self._folder / "logs" / f"replica-{cell}-start-{earlier_starts + 1}.log"
        self._faults_before[cell], self._heard = faults_fired(self._shared), time.monotonic()
        self.outside.before_restart(self._faults_before[cell], self.forgets_saves)
        return LoggedProcess(
            fill.in_command(command, cell),
            env,
            self.job.folder,
            log,
            secrets=self.secrets,
            scratch=self._scratch,
        )

    def restarts_after(self, cell: int, code: int) -> bool:
        if not (fault := self._unanswered_fault(cell)):
            return False
        has_ignored_it = fault.traits.is_catchable and not code
        return not (has_ignored_it and is_marked(self._shared, REACHED_END))

    def interruption(self) -> Interruption | None:
        silent_s = self._silent_s()
        if silent_s > min(self.limits.blocked_s, self.limits.silence_s) and not self.heals_live:
            for fault in filter(None, map(self._unanswered_fault, self._faults_before)):
                # A job that has outlived its fault may be saving, and gets the longer limit.
                may_be_alive = fault.traits.is_catchable or fault.traits.stops_nothing
                if not may_be_alive or silent_s > self.limits.silence_s:
                    return "blocked", ""
        if silent_s > self.limits.silence_s:
            return "hung", f"made no step and no save for {silent_s:.0f} s"
        return None

    def may_return(self, absent_s: float) -> bool:
        went_on = is_marked(self._shared, WENT_ON.format(faults_fired(self._shared) - 1))
        return went_on or absent_s > _LONGEST_ABSENCE_S

    def before_restart(self) -> None:
        self.outside.note_half_written()

    def after_last_exit(self) -> None:
        self.sweep()

    def _unanswered_fault(self, cell: int) -> Fault | None:
        """The last fault to strike this replica, unless the job's launcher has restarted it."""
        faults = self.config.faults
        since = range(self._faults_before[cell], faults_fired(self._shared))
        ours = [index for index in since if not self.heals_live or faults[index].cell == cell]
        if not ours or is_marked(self._shared, RESTARTED.format(ours[-1])):
            return None
        return faults[ours[-1]]

    def _silent_s(self) -> float:
        """For how long the job has recorded nothing."""
        if (now := time.monotonic()) - self._looked > _LOOK_FOR_EVENTS_S:
            size = sum(event_bytes(self._folder).values())
            if size != self._recorded:
                self._heard = now
            self._looked, self._recorded = now, size
        return now - self._heard


def event_bytes(folder: Path) -> dict[str, int]:
    with os.scandir(folder / "events") as entries, contextlib.suppress(FileNotFoundError):
        return {entry.name: entry.stat().st_size for entry in entries}
    return {}
