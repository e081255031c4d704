"""The nodes of a check, on which the job's commands run."""

import contextlib
import itertools
import json
import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from unscathed.core import wire
from unscathed.core.errors import UsageError
from unscathed.execution.backends.choice import BackendChoice
from unscathed.execution.backends.namespaces import NamespaceBackend
from unscathed.execution.backends.protocol import Backend
from unscathed.execution.backends.slurm import SlurmBackend
from unscathed.execution.nodes import commands
from unscathed.execution.nodes.cluster import Cluster
from unscathed.execution.nodes.launcher import Launcher

_LOST = -9


class NodeCommand:
    """A command on a node, as the runner sees one on this machine."""

    def __init__(self, setting: Path, log: Path) -> None:
        self.log, self.name = log, setting.name
        self._setting = setting
        self._ended, self._code = threading.Event(), _LOST

    @property
    def is_ready(self) -> bool:
        return os.path.exists(commands.READY.format(self._setting))

    def note_exit(self, code: int | None) -> None:
        self._code = _LOST if code is None else code
        self._ended.set()

    def wait(self, seconds: float | None) -> int | None:
        return self._code if self._ended.wait(seconds) else None

    def ask_to_stop(self) -> None:
        Path(commands.STOP.format(self._setting)).touch()

    def stop(self) -> None:
        if self.wait(0) is None:
            self.ask_to_stop()
            self.wait(None)

    def finish_log(self) -> None:
        """The node has done so before it reports the exit."""


class Fleet:
    def __init__(
        self, backend: Backend, cluster: Cluster, count: int, scratch: Path, needed: Sequence[str]
    ) -> None:
        self._needed = needed
        self._backend, self._cluster, self._count, self._scratch = backend, cluster, count, scratch
        self._commands: dict[int, NodeCommand] = {}
        self._starting, self._numbers = threading.Lock(), itertools.count()
        self._launcher = Launcher(str(cluster.endpoint), self._on_exit)
        self._machines: list[str] = []
        self._is_preempted = False

    @property
    def can_preempt(self) -> bool:
        return isinstance(self._backend, SlurmBackend)

    @property
    def master(self) -> str:
        return self._cluster.addresses[self._backend.nodes()[0]]

    def gather(self) -> None:
        """Wait for every node. The first time, and after a requeue, see that they will do."""
        if self._is_preempted:
            self._cluster.dismiss_agents(self._backend.nodes())
        self._cluster.await_agents(self._count)
        if self._is_preempted or not self._machines:
            self._examine()
        self._is_preempted = False

    def start(
        self,
        node: int,
        command: Sequence[str],
        env: Mapping[str, str],
        folder: str,
        log: Path,
        shared: str,
        *,
        awaited: str = "",
        port: int | None = None,
    ) -> NodeCommand:
        listener = None if port is None else (self.master, port)
        given = list(command), dict(os.environ), dict(env), folder, str(log)
        setting = commands.Setting(*given, node, self._machines[node], awaited, listener)
        path = Path(shared, f"command-{next(self._numbers)}")
        path.write_text(json.dumps(setting))
        request = {"setting": str(path), "cluster": str(self._cluster.endpoint)}
        return self._fork("run", request, node, NodeCommand(path, log))

    def replace(self, node: int) -> None:
        """Call once its commands are dead. On someone else's cluster, the same machine serves."""
        if isinstance(self._backend, NamespaceBackend):
            self._cluster.dismiss_agents([node])
            self._backend.lose(node)
        self.gather()

    def preempt(self) -> None:
        assert isinstance(self._backend, SlurmBackend)
        self._is_preempted = True
        self._backend.preempt()

    @property
    def is_all_here(self) -> bool:
        """Whether every node has this machine's disks."""
        return not any(self._machines)

    def undo_elsewhere(self, shared: str, keep_data_set: bool) -> list[str]:
        """Have each other machine undo what a run changed on its own disks, and name them."""
        nodes = {machine: node for node, machine in enumerate(self._machines) if machine}
        if nodes:
            self.gather()
        for machine, node in nodes.items():
            request = {"shared": shared, "machine": machine, "keep_data_set": keep_data_set}
            self._errand("undo", request, node).wait(None)
        return list(nodes)

    def require_backend(self) -> None:
        self._cluster.require_backend()

    def close(self) -> None:
        self._launcher.close()

    def _examine(self) -> None:
        if isinstance(self._backend, NamespaceBackend):
            self._machines = [""] * self._count
            return
        reports: dict[int, wire.Message] = {}
        late = self._scratch / f"late-{next(self._numbers)}"
        arrived = threading.Barrier(self._count, action=late.touch)

        def serve(channel: wire.Channel) -> None:
            channel.receive()
            with contextlib.suppress(threading.BrokenBarrierError):
                arrived.wait(60)
            channel.send({})
            report, _ = channel.receive()
            reports[report["node"]] = report
            channel.send({})

        with (
            contextlib.closing(wire.Server(serve, self._cluster.host)) as server,
            tempfile.NamedTemporaryFile(dir="/tmp") as here,
        ):
            paths = [*self._needed, str(self._scratch), str(late), here.name]
            request = {"harness": str(server.endpoint), "paths": paths}
            nodes = range(self._count)
            for errand in [self._errand("examine", request | {"node": n}, n) for n in nodes]:
                errand.wait(None)
        for node in nodes:
            self._require_files(node, reports.get(node), str(late))
        is_here = [here.name in reports[node]["found"] for node in nodes]
        self._machines = ["" if is_here[node] else reports[node]["disks"] for node in nodes]

    def _require_files(self, node: int, report: wire.Message | None, late: str) -> None:
        where = f"Node {node}, at {self._cluster.addresses[self._backend.nodes()[node]]},"
        if report is None:
            raise UsageError(
                f"{where} cannot run unscathed. Is it installed in {sys.prefix} there?"
            )
        if str(self._scratch) not in report["found"]:
            raise UsageError(
                f"{where} does not see {self._scratch.parent}. Give --out a folder on a file "
                "system that all the nodes share, as the job's checkpoints need."
            )
        for path in (path for path in self._needed if path not in report["found"]):
            raise UsageError(f"{where} has no {path}. It needs the same paths as this machine.")
        if late not in report["found"]:
            raise UsageError(
                f"{where} does not see a new file in {self._scratch.parent} at once. Give --out a "
                "folder on a coherent file system. NFS needs lookupcache=none and noac."
            )

    def _errand(self, name: str, request: wire.Message, node: int) -> NodeCommand:
        return self._fork(name, request, node, NodeCommand(self._scratch, self._scratch))

    def _fork(
        self, name: str, request: wire.Message, node: int, command: NodeCommand
    ) -> NodeCommand:
        with self._starting:
            entry = f"{commands.__name__}:{name}"
            self._commands[self._launcher.start(entry, request, name=name, place=node)] = command
        return command

    def _on_exit(self, handle: int, code: int | None) -> None:
        with self._starting:
            self._commands.pop(handle).note_exit(code)


@contextlib.contextmanager
def open_fleet(
    choice: BackendChoice, count: int, scratch: Path, needed: Sequence[str]
) -> Iterator[Fleet]:
    """`needed` are the paths that every node must have."""
    backend = choice.open_nodes(count, scratch)
    with (
        Cluster(backend) as cluster,
        contextlib.closing(Fleet(backend, cluster, count, scratch, needed)) as fleet,
    ):
        fleet.gather()
        yield fleet
