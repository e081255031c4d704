"""Backends: where a run's agents live. All else reaches them over sockets."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Protocol

from unscathed.core.errors import UsageError
from unscathed.core.text import unknown
from unscathed.core.wire import Endpoint
from unscathed.execution.process import ManagedProcess, module_command
from unscathed.modes import FTTestMode

AGENT_VARIABLE = "UNSCATHED_AGENT"
BACKEND_VARIABLE = "UNSCATHED_BACKEND"
ADDRESS_VARIABLE = "UNSCATHED_ADDRESS"
_HARDWARE_VARIABLE = "UNSCATHED_HARDWARE"
BACKENDS = ("local", "ray")


@dataclass(frozen=True)
class Hardware:
    """What a cluster has set aside for a job. `gpus` is for each node."""

    machines: int
    gpus: int

    def as_env(self) -> dict[str, str]:
        return {_HARDWARE_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def given(cls) -> "Hardware | None":
        text = os.environ.get(_HARDWARE_VARIABLE)
        return cls(**json.loads(text)) if text else None


class Backend(Protocol):
    host: str
    """The address at which the nodes reach this process."""

    failure: str | None
    """Why it can start nothing any more."""

    hardware: Hardware | None
    on_loss: Callable[[int], None]
    """The backend calls it with a node that has died."""

    def nodes(self) -> list[int]:
        """Those that are alive. A number is never used again."""

    def ensure_agent(self, node: int, cluster: Endpoint) -> None:
        """Have `agent.serve(cluster, node)` running on `node`, starting it if it is not."""

    def lose(self, node: int) -> str:
        """Take the node away, and say how."""

    def close(self) -> None:
        """Return once every agent, and all that it started, is gone."""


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


@dataclass(frozen=True)
class BackendChoice:
    """`address` is that of a Ray cluster. Without one, the backend `ray` starts its own."""

    name: str = "local"
    address: str | None = None
    device: str = "auto"

    @classmethod
    def checked(cls, name: str, address: str | None, device: str = "auto") -> "BackendChoice":
        if name not in BACKENDS:
            raise UsageError(unknown("backend", name, BACKENDS))
        if name == "local":
            if address is not None:
                raise UsageError("--address is that of a Ray cluster. Add --backend ray.")
            return cls(name, None, device)
        from unscathed.execution.backends.on_ray.backend import require_ray

        address = os.environ.get(ADDRESS_VARIABLE) or None if address is None else address.strip()
        require_ray(address)
        return cls(name, address, device)

    @property
    def is_remote(self) -> bool:
        return self.address is not None

    def open(self, mode: FTTestMode) -> Backend:
        if self.name == "local":
            return LocalBackend()
        from unscathed.execution.backends.on_ray.backend import RayBackend

        return RayBackend(mode, self.address, self.device)


def usual_backend() -> str:
    return os.environ.get(BACKEND_VARIABLE, "").strip().lower() or "local"
