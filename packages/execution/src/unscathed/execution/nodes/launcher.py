"""A job's end of the cluster service."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator

from unscathed.core import wire
from unscathed.execution.backends.local import LocalBackend
from unscathed.execution.nodes.cluster import Cluster

CLUSTER_VARIABLE = "UNSCATHED_CLUSTER"
RESTARTS_VARIABLE = "UNSCATHED_RESTARTS"


class Launcher:
    """Starts ranks. `on_exit(handle, code)` is called on another thread; None is a lost node."""

    def __init__(self, cluster: str, on_exit: Callable[[int, int | None], None]) -> None:
        self._channel = wire.connect(cluster)
        self._channel.send({"role": "job"})
        self._handles = itertools.count()
        threading.Thread(target=self._listen, args=(on_exit,), daemon=True).start()

    def start(self, entry: str, argument: wire.Message, *, name: str, place: int) -> int:
        """Call `module:function` with `argument` in a new process. One `place` is one node."""
        handle = next(self._handles)
        env = {key: os.environ[key] for key in (wire.PROBE_VARIABLE,) if key in os.environ}
        what = {"entry": entry, "argument": argument, "env": env}
        self._channel.send({"op": "start", "handle": handle, "name": name, "place": place, **what})
        return handle

    def kill(self, handle: int) -> None:
        self._channel.send({"op": "kill", "handle": handle})

    def close(self) -> None:
        self._channel.hang_up()

    def _listen(self, on_exit: Callable[[int, int | None], None]) -> None:
        with contextlib.suppress(OSError), contextlib.closing(self._channel):
            while True:
                report, _ = self._channel.receive()
                on_exit(report["handle"], report["code"])


@contextlib.contextmanager
def open_launcher(on_exit: Callable[[int, int | None], None]) -> Iterator[Launcher]:
    """A launcher on the harness's cluster or, for a job run by hand, on one of its own."""
    with contextlib.ExitStack() as stack:
        cluster = os.environ.get(CLUSTER_VARIABLE) or str(stack.enter_context(Cluster()).endpoint)
        yield stack.enter_context(contextlib.closing(Launcher(cluster, on_exit)))


def cluster_host() -> str:
    """Where the job's own servers must listen, for its ranks to reach them."""
    cluster = os.environ.get(CLUSTER_VARIABLE)
    return wire.Endpoint.parse(cluster).host if cluster else LocalBackend.host


def was_restarted() -> bool:
    """Whether this job's command has died and been started again in this phase."""
    return os.environ.get(RESTARTS_VARIABLE, "0") != "0"
