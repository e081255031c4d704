"""Backends: where a run's agents live. All else reaches them over sockets."""

from collections.abc import Callable
from typing import Protocol

from unscathed.core.errors import UsageError
from unscathed.core.text import unknown
from unscathed.core.wire import Endpoint
from unscathed.execution.process import WardedProcess, module_command

AGENT_VARIABLE = "UNSCATHED_AGENT"


class Backend(Protocol):
    host: str
    """The address at which the nodes reach this process."""

    nodes: int

    def ensure_agent(self, node: int, cluster: Endpoint) -> None:
        """Have `agent.serve(cluster, node)` running on `node`, starting it if it is not."""

    def close(self) -> None:
        """Return once every agent, and all that it started, is gone."""


class LocalBackend:
    host = "127.0.0.1"
    nodes = 1

    def __init__(self) -> None:
        self._agent: WardedProcess | None = None

    def ensure_agent(self, node: int, cluster: Endpoint) -> None:
        if self._agent is None or self._agent.wait(0) is not None:
            self.close()
            command = [*module_command("unscathed.execution.agent"), str(node)]
            self._agent = WardedProcess(command, {AGENT_VARIABLE: str(cluster)}, output=None)

    def close(self) -> None:
        if self._agent is not None:
            self._agent.stop()


BACKENDS: dict[str, Callable[[], Backend]] = {"local": LocalBackend}


def open_backend(name: str) -> Backend:
    if name not in BACKENDS:
        raise UsageError(unknown("backend", name, BACKENDS))
    return BACKENDS[name]()
