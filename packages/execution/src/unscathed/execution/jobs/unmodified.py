"""One run of an unmodified job: start its replicas, and restart what a fault has ended."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unscathed.core.marks import (
    CELL_VARIABLE,
    REACHED_END,
    RESTARTED,
    WENT_ON,
    faults_fired,
    is_marked,
)
from unscathed.core.record.search import Job, Launch, Trigger
from unscathed.core.secrets import Secrets
from unscathed.execution.guarding.undo_log import UndoLog
from unscathed.execution.jobs.declared import last_words
from unscathed.execution.jobs.placeholders import Placeholders
from unscathed.execution.jobs.services import running_services
from unscathed.execution.process import LoggedProcess, describe_exit

_POLL_S = 0.01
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


@dataclass(frozen=True)
class _Running:
    process: LoggedProcess
    log: Path
    started: float
    faults_before: int


@dataclass
class TrialRun:
    job: Job
    folder: Path
    shared: str
    triggers: tuple[Trigger, ...]
    # From the job's variables, those with which its processes attach.
    attaching: Callable[[Mapping[str, str]], Mapping[str, str]]
    # Ends the job's processes that do not descend from its commands.
    sweep: Callable[[], None]
    limits: Limits
    secrets: Secrets
    outside: UndoLog
    # Whether a restart is to find nothing of what training has written outside {out}.
    forgets_saves: bool
    _running: dict[int, _Running] = field(default_factory=dict)
    # The replicas that are lost, and since when.
    _absent: dict[int, float] = field(default_factory=dict)
    _ended: list[LoggedProcess] = field(default_factory=list)
    _launches: list[Launch] = field(default_factory=list)

    def run(self) -> tuple[Launch, ...]:
        self._placeholders = Placeholders(self.folder / "out")
        self._scratch, logs = Path(self.shared).parent, self.folder / "logs"
        with running_services(self.job, self._placeholders, logs, self.secrets, self._scratch):
            try:
                self._start_all()
                self._watch()
            finally:
                self._stop_all("stopped")
                for process in self._ended:
                    process.finish_log()
        return tuple(self._launches)

    def _watch(self) -> None:
        began = looked = heard = time.monotonic()
        recorded = 0
        while self._running or self._absent:
            time.sleep(_POLL_S)
            self._bring_back()
            for cell, running in list(self._running.items()):
                if (code := running.process.wait(0)) is not None:
                    self._on_exit(cell, code)
                    break
            if (now := time.monotonic()) - looked > _LOOK_FOR_EVENTS_S:
                looked, size = now, sum(event_bytes(self.folder).values())
                heard, recorded = heard if size == recorded else now, size
            if now - began > self.limits.total_s:
                self._stop_all("timeout", f"was still running after {now - began:.0f} s")
            elif now - heard > min(self.limits.blocked_s, self.limits.silence_s):
                heard = now if self._restart_if_blocked(now - heard) else heard
                if now - heard > self.limits.silence_s:
                    self._stop_all("hung", f"made no step and no save for {now - heard:.0f} s")

    def _restart_if_blocked(self, silent_s: float) -> bool:
        """A scheduler would stop a job that a fault has left waiting, and start it again."""
        is_struck = any(self._needs_restart(cell, 1, heals_live=False) for cell in self._running)
        if not is_struck or self.job.contract == "lossy":
            return False
        has_killed = self.triggers[faults_fired(self.shared) - 1].kind in ("kill", "torn_write")
        if not has_killed and silent_s <= self.limits.silence_s:
            return False
        self._restart_all("blocked")
        return True

    def _restart_all(self, outcome: str) -> None:
        self.outside.note_half_written()
        self._stop_all(outcome)
        self._start_all()

    def _bring_back(self) -> None:
        for cell, since in list(self._absent.items()):
            went_on = is_marked(self.shared, WENT_ON.format(faults_fired(self.shared) - 1))
            if went_on or time.monotonic() - since > _LONGEST_ABSENCE_S:
                del self._absent[cell]
                self._start(cell)

    def _on_exit(self, cell: int, code: int) -> None:
        heals_live = self.job.contract == "lossy"
        if self._needs_restart(cell, code, heals_live):
            self._end(cell, "struck", describe_exit(code))
            if heals_live:
                self._absent[cell] = time.monotonic()
            else:
                self._restart_all("struck")
        elif code:
            self._end(cell, "crashed", describe_exit(code))
            self._stop_all("stopped")
        else:
            self._end(cell, "finished")

    def _needs_restart(self, cell: int, code: int, heals_live: bool) -> bool:
        fired = faults_fired(self.shared)
        since = range(self._running[cell].faults_before, fired)
        ours = [index for index in since if not heals_live or self.triggers[index].cell == cell]
        # If the job's own launcher has restarted it, this end is the job's last word.
        if not ours or is_marked(self.shared, RESTARTED.format(ours[-1])):
            return False
        ignored_it = self.triggers[ours[-1]].kind == "preempt" and not code
        return not (ignored_it and is_marked(self.shared, REACHED_END))

    def _start_all(self) -> None:
        for cell in range(len(self.job.replicas)):
            self._start(cell)

    def _start(self, cell: int) -> None:
        replica, fill = self.job.replicas[cell], self._placeholders
        earlier = sum(launch.cell == cell for launch in self._launches)
        command = fill.in_command((earlier and replica.restart_command) or replica.command, cell)
        env = fill.in_env({"PYTHONUNBUFFERED": "1", **self.job.env, **replica.env}, cell)
        env |= {**self.attaching(env), CELL_VARIABLE: str(cell)}
        log = self.folder / "logs" / f"replica-{cell}-start-{earlier + 1}.log"
        started, fired = time.monotonic(), faults_fired(self.shared)
        self.outside.before_restart(fired, self.forgets_saves)
        process = LoggedProcess(
            command, env, self.job.folder, log, secrets=self.secrets, scratch=self._scratch
        )
        self._running[cell] = _Running(process, log, started, fired)

    def _stop_all(self, outcome: str, message: str = "") -> None:
        self._absent.clear()
        for cell in list(self._running):
            self._end(cell, outcome, message)

    def _end(self, cell: int, outcome: Any, message: str = "") -> None:
        running = self._running.pop(cell)
        running.process.stop()
        if not self._running:
            self.sweep()
        self._ended.append(running.process)
        if outcome == "crashed":
            running.process.finish_log()
            message += last_words(running.log, str(running.log.relative_to(self.folder)))
        times: dict[str, Any] = {"started": running.started, "ended": time.monotonic()}
        self._launches.append(Launch(cell=cell, outcome=outcome, message=message, **times))


def event_bytes(folder: Path) -> dict[str, int]:
    with os.scandir(folder / "events") as entries, contextlib.suppress(FileNotFoundError):
        return {entry.name: entry.stat().st_size for entry in entries}
    return {}
