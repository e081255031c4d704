"""What an agent forks for `check`: a command of the job under its reaper, and two errands.

The harness and the nodes share the check's scratch folder. The commands and their variables travel
through that, since they may hold secrets and the wire is not encrypted.
"""

import contextlib
import json
import os
import signal
import socket
import time
from pathlib import Path
from typing import Any, NamedTuple

from unscathed.core import wire
from unscathed.core.marks import CUT, HAS_CUT, SIGNALLED, faults_fired, is_marked, mark, read_link
from unscathed.core.probe_config import CONFIG_FILE, ProbeConfig
from unscathed.core.probe_variables import CLOCK_VARIABLE, MACHINE_VARIABLE, NODE_VARIABLE
from unscathed.core.secrets import Secrets
from unscathed.execution.backends.namespaces import SWITCH_VARIABLE
from unscathed.execution.guarding.settings import RunSettings
from unscathed.execution.guarding.undo_log import UndoLog
from unscathed.execution.nodes.severing import Severing
from unscathed.execution.process import LoggedProcess

STOP, READY = "{}.stop", "{}.ready"
"""Beside a setting's file: the harness ends the command, and a service can be used."""

# The node's own values of these stand, unless the job file gives others.
_OF_THE_NODE = ("SLURM", "HOSTNAME", "CUDA_VISIBLE_DEVICES", "GLOO_SOCKET_IF", "NCCL_SOCKET_IF")
_POLL_S, _PINGS = 0.005, 10


class Setting(NamedTuple):
    command: list[str]
    # The harness's variables, and those that the job is given on top.
    inherited: dict[str, str]
    env: dict[str, str]
    folder: str
    log: str
    node: int
    # Empty on the harness's own machine.
    machine: str
    # A service is ready once it has printed this, and listens there.
    awaited: str = ""
    listener: tuple[str, int] | None = None


def run(request: dict[str, Any]) -> None:
    path = Path(request["setting"])
    setting, shared = Setting(*json.loads(path.read_text())), path.parent
    signal.signal(signal.SIGTERM, lambda *_: _note_signal(str(shared), setting.node))
    ours = {NODE_VARIABLE: str(setting.node), MACHINE_VARIABLE: setting.machine}
    ours[CLOCK_VARIABLE] = repr(_clock_offset(request["cluster"]))
    own = {name: value for name, value in os.environ.items() if name.startswith(_OF_THE_NODE)}
    if setting.machine:
        with contextlib.closing(UndoLog(str(shared), setting.machine)) as log:
            log.before_restart(
                faults_fired(str(shared)), RunSettings.load(str(shared)).forgets_saves
            )
    # The reaper starts with these too.
    os.environ.update(ours)
    process = LoggedProcess(
        setting.command,
        setting.inherited | own | setting.env | ours,
        setting.folder,
        Path(setting.log),
        secrets=Secrets(ProbeConfig.load(str(shared / CONFIG_FILE)).secrets),
        scratch=shared.parent,
        awaited=setting.awaited,
        is_on_a_node=True,
    )
    code = _watch(process, setting, path)
    process.stop()
    process.finish_log()
    if code < 0:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def undo(request: dict[str, Any]) -> None:
    """Put back what a run has changed on this machine's own disks."""
    with contextlib.closing(UndoLog(request["shared"], request["machine"])) as log:
        log.undo(keep_data_set=request["keep_data_set"])


def examine(request: dict[str, Any]) -> None:
    """Tell the harness which of these paths this node has, and what its own disks are."""
    channel = wire.connect(request["harness"])
    for _ in range(2):
        # The second time, the harness has just made one. A cache must not hide it.
        found = [path for path in request["paths"] if os.path.exists(path)]
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        disks = f"{boot}-{os.stat('/tmp').st_dev}"
        channel.ask({"node": request["node"], "found": found, "disks": disks})


def _watch(process: LoggedProcess, setting: Setting, path: Path) -> int:
    partition, is_ready = _Partition(path, setting.node), False
    try:
        while not os.path.exists(STOP.format(path)):
            if (code := process.wait(_POLL_S)) is not None:
                return code
            partition.follow()
            if not is_ready and process.has_printed_awaited and _is_listening(setting.listener):
                Path(READY.format(path)).touch()
                is_ready = True
        return -signal.SIGKILL
    finally:
        # The job is dead before its node is heard again.
        process.stop()
        partition.mend()


class _Partition:
    """This command's part in cutting a node off, for as long as the harness asks for that."""

    def __init__(self, setting: Path, node: int) -> None:
        self._shared, self._name, self._node = setting.parent, setting.name, node
        self._severing: Severing | None = None
        self._cable: Any = None

    def follow(self) -> None:
        if (asked := read_link(str(self._shared), CUT)) is None:
            return self.mend()
        index, victim, commands = map(int, asked.split())
        if SWITCH_VARIABLE in os.environ:
            if victim == self._node and not self._cable:
                # Only such an agent has paid for its imports.
                from unscathed.execution.nodes.network import Cable

                self._cable = Cable(self._node)
                self._cable.set_plugged(False)
        else:
            sides = ("cut", "rest") if victim == self._node else ("rest", "cut")
            self._severing = self._severing or Severing(self._shared, self._name, *sides)
            has_seen_all = self._severing.has_seen(commands)
            self._severing.keep_cut()
            if not has_seen_all:
                return None
        if not is_marked(str(self._shared), done := HAS_CUT.format(index, self._name)):
            mark(str(self._shared), done)
        return None

    def mend(self) -> None:
        if self._cable:
            self._cable.set_plugged(True)
        if self._severing:
            self._severing.mend()
        self._cable = self._severing = None


def _note_signal(shared: str, node: int) -> None:
    mark(shared, SIGNALLED.format(faults_fired(shared) - 1, node))


def _is_listening(listener: tuple[str, int] | None) -> bool:
    with socket.socket() as knock:
        return listener is None or knock.connect_ex(tuple(listener)) == 0


def _clock_offset(cluster: str) -> float:
    """What to add to this machine's clock. It is 0 if the quickest exchange shows no gap."""
    if SWITCH_VARIABLE in os.environ:
        return 0.0
    with contextlib.closing(wire.connect(cluster)) as channel:
        channel.send({"role": "clock"})
        trips = []
        for _ in range(_PINGS):
            sent, theirs, received = time.monotonic(), channel.ask({})[0]["t"], time.monotonic()
            trips.append((received - sent, theirs - (sent + received) / 2))
    took, offset = min(trips)
    return float(offset) if abs(offset) > took / 2 else 0.0
