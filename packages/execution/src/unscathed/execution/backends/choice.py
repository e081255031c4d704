"""Which backend the user has asked for."""

import os
from dataclasses import dataclass

from unscathed.core.errors import UsageError
from unscathed.core.text import unknown
from unscathed.execution.backends.local import LocalBackend
from unscathed.execution.backends.protocol import Backend
from unscathed.modes import FTTestMode

BACKEND_VARIABLE = "UNSCATHED_BACKEND"
ADDRESS_VARIABLE = "UNSCATHED_ADDRESS"
BACKENDS = ("local", "ray")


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
