"""Running an unmodified job, whose processes tell of their faults through marks."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import psutil

from unscathed.core.marks import (
    CAN_REACT,
    END_JOB,
    KILLING,
    REACHED_END,
    RESTARTED,
    STOP_JOB,
    VICTIM,
    WENT_ON,
    faults_fired,
    is_marked,
)
from unscathed.core.probe_config import CONFIG_FILE, ProbeConfig
from unscathed.core.probe_variables import CELL_VARIABLE, EMULATION_VARIABLE
from unscathed.core.record.search import Job, Launch, Partition, Replica, Service, Spoiling
from unscathed.core.secrets import Secrets
from unscathed.execution.guarding.out_log import OutHistory
from unscathed.execution.guarding.undo_log import UndoLog
from unscathed.execution.jobs.crash_cause import died_of_cuda
from unscathed.execution.jobs.crash_state import CrashState
from unscathed.execution.jobs.latest import SavedNames, names_an_absent_file, restart_arguments
from unscathed.execution.jobs.placeholders import RANKS, Placeholders
from unscathed.execution.jobs.runner import Interruption, JobRunner, RestartPolicy, RunningCommand
from unscathed.execution.jobs.services import LocalService, RunningService, running_services
from unscathed.execution.jobs.spoiling import spoil
from unscathed.execution.process import IdleReaper, LoggedProcess

_LOOK_FOR_EVENTS_S = 0.1
# A job need not be able to go on without all its replicas.
_LONGEST_ABSENCE_S = 10.0
# Nor need it notice by itself that one has halted.
_LONGEST_NOTICE_S = 25.0
_GPU_DRIVER = "/dev/nvidiactl"
_USE_THE_EMULATOR = ". It seems to need a GPU: add --emulate-cuda to run it on the CPU"


@dataclass(frozen=True)
class Limits:
    total_s: float
    # For how long the job may record nothing.
    silence_s: float = float("inf")
    # The same after a rank's death, when its peers may be waiting for it in a collective.
    blocked_s: float = float("inf")
    # And after it has halted, if it has no other thread that might notice.
    halted_s: float = float("inf")


class Installer(Protocol):
    """What outlives a run, and gets the probe into its processes."""

    def env(self, config_file: Path, jobs_own: Mapping[str, str]) -> dict[str, str]:
        """From the job's variables, those with which its processes attach."""

    def sweep(self) -> None:
        """End the job's processes that do not descend from its commands."""

    def take_reaper(self) -> IdleReaper: ...


@dataclass
class UnmodifiedRun(RestartPolicy):
    """Restarts the job after each fault, as a scheduler would, unless its launcher has done so."""

    job: Job
    config: ProbeConfig
    installer: Installer
    limits: Limits
    secrets: Secrets
    outside: UndoLog
    # Whether a restart is to find nothing of what training has written outside {out}.
    forgets_saves: bool
    saved_names: SavedNames

    def __post_init__(self) -> None:
        self.cells = self.config.cells
        self.returns_alone = self.heals_live = self.config.heals_live
        self._commands: dict[int, RunningCommand] = {}
        self._folder, self._shared = Path(self.config.folder), self.config.shared
        self._scratch = Path(self._shared).parent
        self._placeholders = Placeholders(Path(self.config.out))
        # For each replica, how many faults had struck when it last started.
        self._faults_before: dict[int, int] = {}
        self._looked = self._heard = 0.0
        self._recorded = 0
        self.spoilings: dict[int, Spoiling] = {}
        self.partitions: dict[int, Partition] = {}

    def run(
        self, crash_state: CrashState | None, is_cancelled: Callable[[], bool]
    ) -> tuple[Launch, ...]:
        """With a `crash_state`, the first fault has struck, and only the recovery is run."""
        logs, earlier = self._folder / "logs", []
        if crash_state:
            launch = crash_state.restore(self.config)
            earlier = [launch.model_copy(update={"cell": cell}) for cell in range(self.cells)]
        with running_services(self.job, self._placeholders, logs, self.start_service):
            return JobRunner(self, self._folder, self.limits.total_s, is_cancelled).run(earlier)

    def start(self, cell: int, earlier_starts: int) -> RunningCommand:
        number, fill = self._replica_of(cell), self._placeholders
        replica = self.job.replicas[number]
        struck = self.config.faults[: faults_fired(self._shared)]
        for size in [*self.job.ranks[:1], *(fault.to for fault in struck if fault.to)]:
            fill.values[RANKS] = size
        env = fill.in_env({**_usual_variables(), **self.job.env, **replica.env}, number)
        env |= {
            **self.installer.env(Path(self._shared, CONFIG_FILE), env),
            CELL_VARIABLE: str(number),
            EMULATION_VARIABLE: "1" if self.job.emulate_cuda else "",
        }
        self._faults_before[cell], self._heard = faults_fired(self._shared), time.monotonic()
        self.outside.before_restart(self._faults_before[cell], self.forgets_saves)
        self._spoil_files()
        command = self._restart_command(replica) if earlier_starts else replica.command
        arguments = fill.in_command(command, number)
        self._commands[cell] = self._launch(cell, arguments, env, earlier_starts + 1)
        return self._commands[cell]

    def start_service(
        self, service: Service, command: Sequence[str], env: Mapping[str, str], log: Path
    ) -> RunningService:
        guarded: dict[str, Any] = {"secrets": self.secrets, "scratch": self._scratch}
        awaited = service.ready_output or ""
        process = LocalService(command, env, self.job.folder, log, awaited=awaited, **guarded)
        process.port = self._placeholders.port(service.ready_port) if service.ready_port else None
        return process

    def restarts_after(self, cell: int, code: int) -> bool:
        if (index := self._unanswered_fault(cell)) is None:
            return False
        kind = self.config.faults[index].traits
        if code or is_marked(self._shared, KILLING.format(index)):
            return True
        has_outlived_it = kind.may_be_outlived and is_marked(self._shared, REACHED_END)
        return not (has_outlived_it or kind.only_delays)

    def hint_after_crash(self, log: Path) -> str:
        is_first_run = self.config.updates is None
        may_help = is_first_run and not self.job.emulate_cuda and not os.path.exists(_GPU_DRIVER)
        return _USE_THE_EMULATOR if may_help and died_of_cuda(log) else ""

    def interruption(self) -> Interruption | None:
        if self._has_done_enough():
            return "finished", "was ended"
        silent_s = self._silent_s()
        for cell in self._faults_before:
            if (index := self._unanswered_fault(cell)) is None:
                continue
            if is_marked(self._shared, STOP_JOB.format(index)):
                return "struck", ""
            if self.heals_live:
                self._evict_if_halted(cell, index, silent_s)
            elif silent_s > self._patience_s(index):
                return "blocked", ""
        if silent_s > self.limits.silence_s:
            return "hung", f"made no step and no save for {silent_s:.0f} s"
        return None

    def may_return(self, cell: int, absent_s: float) -> bool:
        went_on = is_marked(self._shared, WENT_ON.format(faults_fired(self._shared) - 1))
        return went_on or absent_s > _LONGEST_ABSENCE_S

    def before_restart(self) -> None:
        self.outside.note_half_written()

    def after_last_exit(self) -> None:
        self.installer.sweep()

    def _unanswered_fault(self, cell: int) -> int | None:
        """The index of the last fault to strike this replica, unless its launcher has answered."""
        faults = self.config.faults
        since = range(self._faults_before[cell], faults_fired(self._shared))
        ours = [index for index in since if not self.heals_live or faults[index].cell == cell]
        return ours[-1] if ours and not self._is_answered(ours[-1]) else None

    def _restart_command(self, replica: Replica) -> Sequence[str]:
        """With nothing saved to resume from, the job starts as it did at first."""
        restart, out = replica.restart_command, Path(self.config.out)
        if not restart or self.heals_live:
            return restart or replica.command
        if names_an_absent_file(restart, replica.command, out):
            return replica.command
        return restart_arguments(restart, out, self.saved_names) or replica.command

    def _has_done_enough(self) -> bool:
        generations = range(min(self._faults_before.values()), faults_fired(self._shared) + 1)
        return any(is_marked(self._shared, END_JOB.format(number)) for number in generations)

    def _is_answered(self, index: int) -> bool:
        return is_marked(self._shared, RESTARTED.format(index))

    def _evict_if_halted(self, cell: int, index: int, silent_s: float) -> None:
        """As a health check would. Nothing else replaces a replica that only stands still."""
        fault = self.config.faults[index]
        if not fault.traits.halts and (fault.seconds or not fault.traits.cuts_off):
            return
        have_gone_on = is_marked(self._shared, WENT_ON.format(index))
        if have_gone_on or silent_s > min(_LONGEST_NOTICE_S, self.limits.silence_s / 2):
            self._commands[cell].stop()

    def _launch(
        self, cell: int, command: Sequence[str], env: Mapping[str, str], start: int
    ) -> RunningCommand:
        log = self._folder / "logs" / f"replica-{cell}-start-{start}.log"
        guarded: dict[str, Any] = {"secrets": self.secrets, "scratch": self._scratch}
        reaper = self.installer.take_reaper()
        return LoggedProcess(command, env, self.job.folder, log, reaper=reaper, **guarded)

    def _replica_of(self, cell: int) -> int:
        return cell

    def _patience_s(self, index: int) -> float:
        """For how long the job may be silent after that fault, before we restart it."""
        kind, limits = self.config.faults[index].traits, self.limits
        blocked_s = min(limits.blocked_s, limits.silence_s)
        if kind.halts:
            can_react = is_marked(self._shared, CAN_REACT.format(index))
            return blocked_s if can_react else min(limits.halted_s, blocked_s)
        # A job that has outlived its fault may be saving.
        if kind.is_graceful or _is_alive(f"{self._shared}/{VICTIM.format(index)}"):
            return math.inf if kind.only_delays else limits.silence_s
        return blocked_s

    def _spoil_files(self) -> None:
        for index, fault in enumerate(self.config.faults[: faults_fired(self._shared)]):
            if fault.traits.spoils_files and index not in self.spoilings:
                history = OutHistory.read(self._shared)
                self.spoilings[index] = spoil(fault, Path(self.config.out), history)

    def _silent_s(self) -> float:
        """For how long the job has recorded nothing."""
        if (now := time.monotonic()) - self._looked > _LOOK_FOR_EVENTS_S:
            size = sum(event_bytes(self._folder).values())
            if size != self._recorded:
                self._heard = now
            self._looked, self._recorded = now, size
        return now - self._heard


def _usual_variables() -> dict[str, str]:
    # Threads that spin while they wait would starve the other ranks and plans. No bit changes.
    waiting = os.environ.get("OMP_WAIT_POLICY", "PASSIVE")
    return {"PYTHONUNBUFFERED": "1", "OMP_WAIT_POLICY": waiting}


def _is_alive(victim: str) -> bool:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(int(os.readlink(victim))).status() != psutil.STATUS_ZOMBIE
    return False


def event_bytes(folder: Path) -> dict[str, int]:
    with os.scandir(folder / "events") as entries, contextlib.suppress(FileNotFoundError):
        return {entry.name: entry.stat().st_size for entry in entries}
    return {}
