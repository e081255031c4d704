"""Whether this machine can hold a mode's ranks."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.core.text import plural
from unscathed.modes.layout import FTTestMode

# Ranks are forked, so they share the imported libraries and each adds only its own pages.
_SHARED_BYTES = 600 << 20
_BYTES_PER_RANK = 150 << 20
# Beyond this, a healthy rank waits for a core so long that it looks hung.
_RANKS_PER_CORE = 16
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Machine:
    cores: int
    memory_bytes: int

    @classmethod
    def this(cls) -> "Machine":
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        for limit in _CONTAINER_LIMITS:
            with contextlib.suppress(OSError, ValueError):
                memory = min(memory, int(Path(limit).read_text()))
        if hasattr(os, "sched_getaffinity"):
            return cls(len(os.sched_getaffinity(0)), memory)
        return cls(os.cpu_count() or 1, memory)

    def require_room(
        self, mode: FTTestMode, model_bytes: int = 0, name: str = "this machine"
    ) -> None:
        """Refuse a mode that needs more memory or cores. `model_bytes` covers a large model."""
        too_big = f"Mode '{mode.name}' is too big for {name}: its {mode.world_size} ranks"
        needed = _SHARED_BYTES + (mode.world_size + mode.engines) * _BYTES_PER_RANK + model_bytes
        if needed > self.memory_bytes:
            raise UsageError(
                f"{too_big} need about {needed / 2**30:.1f} GiB of memory, and there are "
                f"{self.memory_bytes / 2**30:.1f} GiB. Use a mode with fewer ranks."
            )
        if mode.world_size > self.cores * _RANKS_PER_CORE:
            raise UsageError(
                f"{too_big} would share {plural(self.cores, 'core')}. "
                f"Use a mode with at most {self.cores * _RANKS_PER_CORE} ranks."
            )
