"""The backend whose one node is this machine."""

from collections.abc import Callable

from unscathed.core.wire import Endpoint
from unscathed.execution.backends.protocol import AGENT_VARIABLE, Hardware
from unscathed.execution.process import ManagedProcess, module_command


def start_agent(node: int, cluster: Endpoint | str, env: dict[str, str]) -> ManagedProcess:
    command = [*module_command("unscathed.execution.nodes.agent"), str(node)]
    return ManagedProcess(command, {**env, AGENT_VARIABLE: str(cluster)}, output=None)


class LocalBackend:
    host = "127.0.0.1"

    def __init__(self) -> None:
        self.failure: str | None = None
        self.hardware: Hardware | None = None
        self.on_loss: Callable[[int], None] = lambda node: None
        self._agent: ManagedProcess | None = None

    def nodes(self) -> list[int]:
        return [0]

    def ensure_agent(self, node: int, cluster: Endpoint) -> None:
        if self._agent is None or self._agent.wait(0) is not None:
            self.close()
            self._agent = start_agent(node, cluster, {})

    def lose(self, node: int) -> str:
        self.close()
        return "everything on this machine's one node was killed"

    def close(self) -> None:
        if self._agent is not None:
            self._agent.stop()
