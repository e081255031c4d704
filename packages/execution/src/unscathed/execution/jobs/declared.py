"""One phase of one side: run the job's command until it ends, and keep its record."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.core import wire
from unscathed.core.errors import UsageError
from unscathed.core.record.base import MAX_STEPS, Side
from unscathed.core.record.plan import PlannedPhase
from unscathed.core.secrets import mask
from unscathed.execution.nodes.cluster import Cluster, ClusterSession
from unscathed.execution.nodes.launcher import CLUSTER_VARIABLE, RESTARTS_VARIABLE
from unscathed.execution.process import LoggedProcess, describe_exit
from unscathed.execution.recording.collector import Collector, Listener
from unscathed.modes import FTTestMode

Command = Sequence[str | os.PathLike[str]]

DEFAULT_TIMEOUT_S = 600.0
_SUPERVISOR_RESTARTS = 3
_JOB_LOG = "logs/job.log"
_LOG_TAIL = 1 << 18
_TORCHRUN_FAILURE = re.compile(r"torch/distributed/elastic/\S+\] failed \(exitcode")
_TORCHRUN_LINE = re.compile(r"[IWE]\d{4} [\d:.]+ +\d+ \S*torch/distributed/")
_EXCEPTION = re.compile(r"(\[\w+\]: ?)*[\w.]*(Error|Exception)(:|$)")
_LOST_PEER = re.compile(r"Connection (closed|reset) by (remote )?peer")


@dataclass(frozen=True)
class Ending:
    """`outcome` is finished, crashed, deadline, stalled or interrupted."""

    outcome: str
    message: str

    @property
    def finished(self) -> bool:
        return self.outcome == "finished"


_INTERRUPTED = Ending("interrupted", "the run was interrupted")


def run_training(
    command: Command,
    mode: FTTestMode,
    *,
    dump_dir: Path | str,
    timeout_s: float = DEFAULT_TIMEOUT_S,
) -> Ending:
    """Run `command` with the probe attached and no faults, storing its record in `dump_dir`."""
    folder = Path(dump_dir)
    phase = PlannedPhase(name="run", first_step=0, end_step=MAX_STEPS)
    with Cluster() as cluster:
        return PhaseRun(command, mode, folder, "target", phase, cluster, timeout_s).run()


def checked_command(command: Command) -> list[str]:
    if not isinstance(command, list | tuple) or not command:
        raise UsageError(
            f"A job's command is a list of arguments, such as ['python', 'train.py'], "
            f"and no shell reads it. Got {mask(repr(command))}."
        )
    for argument in command:
        if not isinstance(argument, str | os.PathLike):
            raise UsageError(f"The job's command holds {argument!r}. Pass it through str().")
    arguments = [os.fspath(argument) for argument in command]
    if shutil.which(arguments[0]) is None:
        raise UsageError(f"Cannot run {mask(arguments[0])!r}: there is no such executable.")
    return arguments


@dataclass(frozen=True)
class PhaseRun:
    command: Command
    mode: FTTestMode
    folder: Path
    side: Side
    phase: PlannedPhase
    cluster: Cluster
    timeout_s: float
    recovery_limit_s: float = float("inf")
    relaunch: bool = True
    listener: Listener = lambda event: None
    is_cancelled: Callable[[], bool] = lambda: False

    def run(self) -> Ending:
        command = checked_command(self.command)
        if (self.folder / "events").exists():
            raise UsageError(f"{self.folder} already holds a record. Choose another folder.")
        try:
            for name in ("events", "dumps", "logs"):
                (self.folder / name).mkdir(parents=True, exist_ok=True)
            return self._record(command)
        except OSError as error:
            raise UsageError(f"Cannot store the record in {self.folder}: {error}.") from None

    def _record(self, command: list[str]) -> Ending:
        phase = self.phase
        if self.side == "baseline":
            phase = phase.model_copy(update={"faults": ()})
        cluster = self.cluster
        collector = Collector(self.folder, self.mode, phase, self.listener, cluster.host, cluster)
        ending = _INTERRUPTED
        try:
            with contextlib.closing(collector), cluster.session(self.folder / "logs") as session:
                collector.note("begin", side=self.side, phase=phase.name)
                ending = self._launch_until_done(command, collector, session)
        finally:
            collector.note("end", outcome=ending.outcome, message=ending.message)
        if collector.failure:
            raise collector.failure
        return ending

    def _launch_until_done(
        self, command: list[str], collector: Collector, session: ClusterSession
    ) -> Ending:
        deadline = time.monotonic() + self.timeout_s
        restarts = 0
        while True:
            ranks = session.ranks_started
            result = self._launch(command, collector, session, restarts, deadline)
            if isinstance(result, Ending):
                return result
            has_ranks = session.ranks_started > ranks
            # A job that takes SIGTERM well saves and exits, and its scheduler then starts it again.
            left_in_order = collector.is_preempted and not (has_ranks or collector.restarts_itself)
            if result == 0 and not (left_in_order and self.relaunch):
                return Ending("finished", "the job exited with code 0")
            if has_ranks:
                # A supervisor must outlive its ranks' faults; a restart would hide that it did not.
                limit = _SUPERVISOR_RESTARTS + collector.supervisors_struck()
                again = result < 0 and self.side == "target" and restarts < limit
            else:
                # Nor may one hide that the job's own way back has failed.
                again = left_in_order or (
                    collector.is_struck_down() and not collector.restarts_itself
                )
            if not (again and self.relaunch):
                job = "the job, which restarts itself," if collector.restarts_itself else "the job"
                cause = last_words(self.folder / _JOB_LOG, _JOB_LOG)
                return Ending("crashed", f"{job} {describe_exit(result)}{cause}")
            # The tries that they had begun must be in the record before the next are numbered.
            self.cluster.await_no_ranks(session)
            restarts += 1

    def _launch(
        self,
        command: list[str],
        collector: Collector,
        session: ClusterSession,
        restarts: int,
        deadline: float,
    ) -> int | Ending:
        collector.note_launch()
        env = {
            wire.PROBE_VARIABLE: str(collector.endpoint),
            CLUSTER_VARIABLE: str(session.endpoint),
            RESTARTS_VARIABLE: str(restarts),
            "PYTHONUNBUFFERED": "1",
            **(self.cluster.hardware.as_env() if self.cluster.hardware else {}),
        }
        job = LoggedProcess(command, env, os.getcwd(), self.folder / _JOB_LOG)
        try:
            while (code := job.wait(0.1)) is None:
                if collector.failure:
                    raise collector.failure
                self.cluster.require_backend()
                if self.is_cancelled():
                    return _INTERRUPTED
                if time.monotonic() > deadline:
                    return Ending("deadline", f"the job passed its {self.timeout_s:g} s deadline")
                if collector.stalled_s() > self.recovery_limit_s:
                    limit = f"{self.recovery_limit_s:g} s"
                    return Ending(
                        "stalled", f"no step committed within {limit} of a fault or a restart"
                    )
            self.cluster.require_backend()
            return code
        finally:
            job.stop()
            job.finish_log()


def last_words(path: Path, name: str) -> str:
    """A clause that quotes why a job died from its log, which it calls `name`."""
    with path.open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL))
        text = log.read().decode(errors="replace")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if cause := _cause_under_torchrun(lines):
        return f"; {name} says: {cause[:400]}"
    return f"; {name} ends with: {lines[-1][:400]}" if lines else ""


def _cause_under_torchrun(lines: list[str]) -> str | None:
    """torchrun ends the log with its own report, and the other ranks with the loss of a peer."""
    failures = [at for at, line in enumerate(lines) if _TORCHRUN_FAILURE.search(line)]
    if not failures:
        return None
    # Each restart has a line of its own, and only the last try is of interest.
    *_, start, end = -1, *failures
    own = [line for line in lines[start + 1 : end] if not _TORCHRUN_LINE.match(line)]
    errors = [line for line in own if _EXCEPTION.match(line)]
    causes = [line for line in errors if not _LOST_PEER.search(line)]
    if causes:
        return causes[-1]
    # With no error of its own, the rank either exited with a message or was killed.
    return own[-1] if own and not errors and "exitcode: -" not in lines[end] else lines[end]
