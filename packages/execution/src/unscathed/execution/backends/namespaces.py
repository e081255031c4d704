"""The backend whose nodes are network namespaces on this machine. It needs no privilege."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.core.wire import Endpoint
from unscathed.execution.backends.protocol import AGENT_VARIABLE, Hardware
from unscathed.execution.process import LoggedProcess, ManagedProcess, module_command

SWITCH_VARIABLE = "UNSCATHED_SWITCH"
"""The folder in which the switch keeps its process id, and the nodes' names."""
SWITCH_FILE, HOSTS_FILE = "switch", "hosts"
MOST_NODES = 250

_NETWORK = "unscathed.execution.nodes.network"


def address_of(node: int) -> str:
    return f"10.213.0.{node + 1}"


class NamespaceBackend:
    host = "127.0.0.1"

    def __init__(self, count: int, scratch: Path) -> None:
        self.failure: str | None = None
        self.hardware: Hardware | None = None
        self.on_loss: Callable[[int], None] = lambda node: None
        self._count, self._env = count, {SWITCH_VARIABLE: str(scratch)}
        self._agents: dict[int, ManagedProcess] = {}
        names = "".join(f"{address_of(node)} node{node}\n" for node in range(count))
        (scratch / HOSTS_FILE).write_text(f"127.0.0.1 localhost\n::1 localhost\n{names}")
        log = scratch / "switch.log"
        self._switch = LoggedProcess(module_command(_NETWORK), self._env, os.curdir, log)
        while not (scratch / SWITCH_FILE).exists():
            if self._switch.wait(0) is not None:
                self._switch.stop()
                self._switch.finish_log()
                raise UsageError(
                    f"Nodes on this machine take user and network namespaces, with a bridge and "
                    f"veth pairs, which it refuses: {log.read_text().strip()[-200:]}. On Ubuntu, "
                    "allow them: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
                )
            time.sleep(0.01)

    def nodes(self) -> list[int]:
        return list(range(self._count))

    def ensure_agent(self, node: int, cluster: Endpoint) -> None:
        if node not in self._agents:
            env = {**self._env, AGENT_VARIABLE: str(cluster)}
            self._agents[node] = ManagedProcess([*module_command(_NETWORK), str(node)], env, None)
        elif self._agents[node].wait(0) is not None:
            self.failure = f"The namespaces of node {node} could not be made, or were lost."

    def lose(self, node: int) -> str:
        """Its number and its address go to the fresh one, since the job's command has them."""
        self._agents.pop(node).stop()
        return "its namespaces were removed"

    def close(self) -> None:
        for process in (*self._agents.values(), self._switch):
            process.stop()
