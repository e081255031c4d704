"""The Ray actor that keeps a node's agent. When it dies, the agent's reaper kills the rest."""

import hashlib
import importlib.util
import os
from pathlib import Path

import psutil

from unscathed.execution.backends.local import start_agent
from unscathed.execution.process import ManagedProcess
from unscathed.modes.machine import Machine

_RUN_BY_RANKS = ("core", "modes", "faults", "profiler", "probe", "execution", "trainer")


def fingerprint() -> str:
    """Of the code that must agree between the driver and a node."""
    digest = hashlib.sha256()
    for name in _RUN_BY_RANKS:
        spec = importlib.util.find_spec(f"unscathed.{name}")
        for source in (
            sorted(Path(spec.origin).parent.rglob("*.py")) if spec and spec.origin else ()
        ):
            digest.update(source.read_bytes())
    return digest.hexdigest()


class AgentHost:
    def __init__(self, address: str, env: dict[str, str]) -> None:
        self._agent: ManagedProcess | None = None
        self._env = dict(env)
        # Gloo and NCCL listen on the interface at which Ray knows this node.
        for name, addresses in psutil.net_if_addrs().items():
            if any(own.address == address for own in addresses):
                for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                    self._env.setdefault(variable, os.environ.get(variable, name))

    def fingerprint(self) -> str:
        return fingerprint()

    def machine(self) -> Machine:
        return Machine.this()

    def ensure(self, node: int, cluster: str) -> None:
        if self._agent is None or self._agent.wait(0) is not None:
            self.stop()
            self._agent = start_agent(node, cluster, self._env)

    def stop(self) -> None:
        if self._agent is not None:
            self._agent.stop()
