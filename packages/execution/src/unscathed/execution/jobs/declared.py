"""Running one phase of a job that declares its steps, with a collector to keep its record."""

import contextlib
import os
import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.core import wire
from unscathed.core.errors import UsageError
from unscathed.core.record.base import MAX_STEPS, Side
from unscathed.core.record.events import EndOutcome
from unscathed.core.record.plan import PlannedPhase
from unscathed.core.record.search import END_OUTCOMES
from unscathed.core.secrets import mask
from unscathed.execution.jobs.runner import Interruption, JobRunner, RestartPolicy
from unscathed.execution.nodes.cluster import Cluster, ClusterSession
from unscathed.execution.nodes.launcher import CLUSTER_VARIABLE, RESTARTS_VARIABLE
from unscathed.execution.process import LoggedProcess
from unscathed.execution.recording.collector import Collector, Listener
from unscathed.modes import FTTestMode

Command = Sequence[str | os.PathLike[str]]

DEFAULT_TIMEOUT_S = 600.0
_SUPERVISOR_RESTARTS = 3
_JOB_LOG = "logs/job.log"


@dataclass(frozen=True)
class Ending:
    outcome: EndOutcome
    message: str

    @property
    def finished(self) -> bool:
        return self.outcome == "finished"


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
    cancel: threading.Event | None = None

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
        ending = Ending("interrupted", "the run was interrupted")
        try:
            with contextlib.closing(collector), cluster.session(self.folder / "logs") as session:
                collector.note("begin", side=self.side, phase=phase.name)
                policy = _Policy(self, command, collector, session)
                is_cancelled = (self.cancel or threading.Event()).is_set
                last = JobRunner(policy, self.folder, self.timeout_s, is_cancelled).run()[-1]
                has_failed_itself = last.outcome == "crashed" and collector.restarts_itself
                job = "the job, which restarts itself," if has_failed_itself else "the job"
                ending = Ending(END_OUTCOMES[last.outcome], f"{job} {last.message}")
        finally:
            collector.note("end", outcome=ending.outcome, message=ending.message)
        if collector.failure:
            raise collector.failure
        return ending


@dataclass
class _Policy(RestartPolicy):
    """Restarts the command only where that hides no failure of the job's own recovery."""

    run: PhaseRun
    command: list[str]
    collector: Collector
    session: ClusterSession

    def start(self, cell: int, earlier_starts: int) -> LoggedProcess:
        cluster = self.run.cluster
        # The tries that the last ranks had begun must be in the record before more are numbered.
        cluster.await_no_ranks(self.session)
        self._restarts, self._ranks_before = earlier_starts, self.session.ranks_started
        self.collector.note_launch()
        env = {
            wire.PROBE_VARIABLE: str(self.collector.endpoint),
            CLUSTER_VARIABLE: str(self.session.endpoint),
            RESTARTS_VARIABLE: str(earlier_starts),
            "PYTHONUNBUFFERED": "1",
            **(cluster.hardware.as_env() if cluster.hardware else {}),
        }
        return LoggedProcess(self.command, env, os.getcwd(), self.run.folder / _JOB_LOG)

    def restarts_after(self, cell: int, code: int) -> bool:
        self.run.cluster.require_backend()
        collector = self.collector
        if not self.run.relaunch:
            return False
        if self.session.ranks_started > self._ranks_before:
            # A supervisor must outlive its ranks' faults; a restart would hide that it did not.
            limit = _SUPERVISOR_RESTARTS + collector.supervisors_struck()
            return code < 0 and self.run.side == "target" and self._restarts < limit
        if collector.restarts_itself:
            return False
        # A job that takes SIGTERM well saves and exits, and its scheduler then starts it again.
        return collector.is_preempted or (code != 0 and collector.is_struck_down())

    def interruption(self) -> Interruption | None:
        if self.collector.failure:
            raise self.collector.failure
        self.run.cluster.require_backend()
        if self.collector.stalled_s() > (limit_s := self.run.recovery_limit_s):
            return "hung", f"committed no step within {limit_s:g} s of a fault or a restart"
        return None
