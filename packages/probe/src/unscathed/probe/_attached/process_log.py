"""The events that one process of the job records, and what it knows of itself."""

import contextlib
import json
import os
import sys
import threading
import time
import traceback
import zlib
from collections.abc import Iterator
from typing import Any

from unscathed.core import clock
from unscathed.core.marks import faults_fired, tell_guard
from unscathed.core.probe_config import ProbeConfig
from unscathed.core.probe_variables import CELL_VARIABLE
from unscathed.probe._attached.privacy import Privacy


class ProcessLog:
    def __init__(self, config: ProbeConfig, trainer: "ProcessLog | None") -> None:
        self.config = config
        # The process that trains and has forked this one, as it does a loader's worker.
        self.trainer = trainer
        self.pid = os.getpid()
        self.cell = int(os.environ.get(CELL_VARIABLE, 0))
        # How many faults had struck when it began.
        self.generation: int = trainer.generation if trainer else faults_fired(config.shared)
        # How many updates it has made.
        self.updates = 0
        self.privacy = Privacy(config)
        self.name = f"{self.pid}-{time.monotonic_ns()}"
        # Processes with one command line are one program, started again.
        self.program = str(zlib.crc32(repr((self.cell, sys.orig_argv[1:])).encode()))
        self._rank = trainer.rank if trainer else None
        self._lock = threading.RLock()

    @property
    def world(self) -> int | None:
        """How many ranks the job has, if it says so."""
        distributed: Any = sys.modules.get("torch.distributed")
        if getattr(distributed, "is_initialized", bool)():
            return int(distributed.get_world_size())
        text = os.environ.get("WORLD_SIZE", "")
        return int(text) if text.isdecimal() else None

    @property
    def may_resize(self) -> bool:
        """Whether its state is to be compared with that of another number of ranks."""
        config = self.config
        return config.has_sizes or (config.may_resize and self.world is not None)

    @property
    def rank(self) -> int:
        distributed = sys.modules.get("torch.distributed")
        if self._rank is None and getattr(distributed, "is_initialized", bool)():
            self._rank = distributed.get_rank()  # type: ignore[union-attr]
        text = os.environ.get("RANK", "")
        return self._rank if self._rank is not None else int(text) if text.isdecimal() else 0

    def record(self, event: str, **fields: object) -> None:
        line = {"event": event, "t": clock.now(), "rank": self.rank}
        line |= {name: self.privacy.masked(value) for name, value in fields.items()}
        self._store(f"events/{self.name}.jsonl", json.dumps(line).encode() + b"\n")

    def tell(self, what: str, *details: object) -> bool:
        """Tell the guard, which adds to this log what the process does to files."""
        return tell_guard(self.config.shared, what, self.rank, self.updates, *details)

    def dump(self, data: bytes) -> str:
        name = f"dumps/{self.name}-{self.updates}.safetensors"
        self._store(name, data)
        return name

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        """An error of ours must not end the job, nor pass unseen."""
        try:
            yield
        except Exception:
            self.record("error", message=self.privacy.masked_message(traceback.format_exc()))

    def _store(self, name: str, data: bytes) -> None:
        path = os.path.join(self.config.folder, name)
        with self._lock, open(path, "ab") as file:
            file.write(data)
