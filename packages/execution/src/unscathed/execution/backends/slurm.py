"""The backend whose nodes are those of one Slurm job, with an agent as the one task on each."""

import os
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.core.text import plural
from unscathed.core.wire import Endpoint
from unscathed.execution.backends.protocol import AGENT_VARIABLE, Hardware
from unscathed.execution.process import module_command

_ANSWER_S, _LEAVE_S = 8, 60
_USABLE = ("idle", "mixed", "allocated", "completing", "planned")
_ALIVE = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED", "REQUEUED")
# The script must outlast SIGTERM, or Slurm would end the job before its grace time is over.
_SCRIPT = """#!/bin/sh
trap : TERM
srun --ntasks-per-node=1 --kill-on-bad-exit=0 {agent} &
until wait; do :; done
"""


class SlurmBackend:
    def __init__(self, count: int, scratch: Path) -> None:
        self.failure: str | None = None
        self.hardware: Hardware | None = None
        self.on_loss: Callable[[int], None] = lambda node: None
        self._count, self._log = count, scratch / "slurm.log"
        self._job: str | None = None
        self._is_requeued = False
        self.host = _address_towards(_usable_nodes(count)[0])

    def nodes(self) -> list[int]:
        return list(range(self._count))

    def ensure_agent(self, node: int, cluster: Endpoint) -> None:
        """One job brings them all. It may wait in the queue."""
        if self._job is None:
            self._job = self._submit(cluster)
        state, _, reason = self._state().partition(" ")
        if state == "PENDING" and self._is_requeued:
            # Slurm would hold it back for two minutes.
            _slurm("scontrol", "update", f"JobId={self._job}", "StartTime=now", may_fail=True)
            self._is_requeued = False
        elif state not in _ALIVE or reason.startswith(("Partition", "BadConstraints", "launch")):
            said = self._log.read_text(errors="replace").strip() if self._log.exists() else ""
            why = said[-300:] or reason or "it has ended"
            self.failure = f"Slurm's job {self._job} cannot run our agents: {why}"

    def lose(self, node: int) -> str:
        """The node stays in the job, since no other could join that."""
        return "all that this run had on it was killed"

    def preempt(self) -> None:
        """Slurm sends SIGTERM to every process, waits its grace time, and queues the job again."""
        self._is_requeued = True
        _slurm("scontrol", "requeue", str(self._job))

    def close(self) -> None:
        if self._job is None:
            return
        _slurm("scancel", self._job, may_fail=True)
        deadline = time.monotonic() + _LEAVE_S
        while self._state().startswith(_ALIVE) and time.monotonic() < deadline:
            time.sleep(0.2)

    def _submit(self, cluster: Endpoint) -> str:
        agent = shlex.join(module_command("unscathed.execution.nodes.agent"))
        options = f"--nodes={self._count}", "--ntasks-per-node=1", "--requeue", "--parsable"
        output = f"--output={str(self._log).replace('%', '%%')}", "--open-mode=append"
        command = "sbatch", "--job-name=unscathed", "--export=ALL", *options, *output
        answer = _slurm(*command, text=_SCRIPT.format(agent=agent), cluster=str(cluster))
        return answer.strip().partition(";")[0]

    def _state(self) -> str:
        asked = f"--jobs={self._job}", "--states=all", "--noheader", "--format=%T %r"
        return _slurm("squeue", *asked, may_fail=True).strip()


def _usable_nodes(count: int) -> list[str]:
    """Their addresses. Slurm itself would queue a job for nodes that are down."""
    if not all(map(shutil.which, ("sinfo", "sbatch", "squeue", "scontrol", "scancel"))):
        raise UsageError("--backend slurm needs Slurm's commands, such as sbatch, on the PATH.")
    wanted = os.environ.get("SBATCH_PARTITION", "").split(",")
    nodes = {}
    for line in _slurm("sinfo", "--Node", "--noheader", "--format=%N %o %P %T").splitlines():
        name, address, partition, state = line.split()
        is_wanted = partition.rstrip("*") in wanted if any(wanted) else partition.endswith("*")
        # A star marks a node that does not respond.
        if is_wanted and state.startswith(_USABLE) and not state.endswith("*"):
            nodes[name] = address
    if len(nodes) < count:
        where = f"the partition {','.join(wanted)}" if any(wanted) else "its default partition"
        raise UsageError(
            f"--nodes is {count}, but Slurm has {plural(len(nodes), 'working node')} in {where}. "
            "SBATCH_PARTITION chooses another."
        )
    return list(nodes.values())


def _address_towards(node: str) -> str:
    """This machine's own, on its route to that node. Nothing is sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        try:
            route.connect((node, 9))
        except OSError as error:
            raise UsageError(f"Slurm's node {node} cannot be reached: {error.strerror}.") from None
        return str(route.getsockname()[0])


def _slurm(*command: str, text: str = "", may_fail: bool = False, cluster: str = "") -> str:
    try:
        done = subprocess.run(
            command,
            input=text,
            env=os.environ | {AGENT_VARIABLE: cluster},
            capture_output=True,
            text=True,
            timeout=_ANSWER_S * (1 if command[0] == "sinfo" else 8),
        )
    except subprocess.TimeoutExpired as late:
        if may_fail:
            return ""
        raise UsageError(f"Slurm has not answered {command[0]} for {late.timeout:g} s.") from None
    if done.returncode and not may_fail:
        raise UsageError(f"Slurm refused {command[0]}: {' '.join(done.stderr.split())[-300:]}")
    return done.stdout
