"""Which backend the user has asked for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.core.text import unknown
from unscathed.execution.backends.local import LocalBackend
from unscathed.execution.backends.namespaces import NamespaceBackend
from unscathed.execution.backends.protocol import Backend
from unscathed.execution.backends.slurm import SlurmBackend
from unscathed.modes import FTTestMode

BACKEND_VARIABLE = "UNSCATHED_BACKEND"
ADDRESS_VARIABLE = "UNSCATHED_ADDRESS"
BACKENDS = ("local", "ray")
NODE_BACKENDS = (*BACKENDS, "slurm")
"""Those on which `check` can put its nodes."""


@dataclass(frozen=True)
class BackendChoice:
    """`address` is that of a Ray cluster. Without one, the backend `ray` starts its own."""

    name: str = "local"
    address: str | None = None
    device: str = "auto"

    @classmethod
    def checked(
        cls, name: str, address: str | None, device: str = "auto", among: Sequence[str] = BACKENDS
    ) -> "BackendChoice":
        if name not in among:
            raise UsageError(unknown("backend", name, among))
        if name != "ray":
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

        return RayBackend({"mode": mode.name}, self.address, self.device)

    def open_nodes(self, count: int, scratch: Path) -> Backend:
        if self.name != "ray":
            return (NamespaceBackend if self.name == "local" else SlurmBackend)(count, scratch)
        from unscathed.execution.backends.on_ray.backend import RayBackend

        return RayBackend({"count": count}, self.address, self.device)


def usual_backend() -> str:
    return os.environ.get(BACKEND_VARIABLE, "").strip().lower() or "local"
