"""One process of the job: its record, how far it has come, and the fault that waits for it."""

import contextlib
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from unscathed.core.marks import BRIEFING_VARIABLE, CELL_VARIABLE, faults_fired
from unscathed.probe._attached.file_record import FileRecord, unobserved
from unscathed.probe._attached.privacy import Privacy
from unscathed.probe._attached.striker import Striker


class Life:
    def __init__(self, briefing: dict[str, Any], helping: "Life | None" = None) -> None:
        self.briefing = briefing
        self.helping = helping
        self.pid = os.getpid()
        self.cell = int(os.environ.get(CELL_VARIABLE, 0))
        self.generation: int = helping.generation if helping else faults_fired(briefing["shared"])
        # How many updates this process has made.
        self.position = 0
        self.tracked: dict[str, object] = {}
        self.logged: list[tuple[str, str]] = []
        self.final_state: Callable[[], dict[str, Any]] | None = None
        self.striker = Striker(self)
        self.privacy = Privacy(briefing)
        self._name = f"{self.pid}-{time.monotonic_ns()}"
        self._rank = helping.rank if helping else None
        self._lock = threading.RLock()
        self.files = FileRecord(self)
        self.record("process", format=1, cell=self.cell, generation=self.generation, pid=self.pid)

    @property
    def world(self) -> int | None:
        """How many ranks the job has, if it says so."""
        distributed: Any = sys.modules.get("torch.distributed")
        if getattr(distributed, "is_initialized", bool)():
            return int(distributed.get_world_size())
        text = os.environ.get("WORLD_SIZE", "")
        return int(text) if text.isdecimal() else None

    @property
    def rank(self) -> int:
        distributed = sys.modules.get("torch.distributed")
        if self._rank is None and getattr(distributed, "is_initialized", bool)():
            self._rank = distributed.get_rank()  # type: ignore[union-attr]
        text = os.environ.get("RANK", "")
        return self._rank if self._rank is not None else int(text) if text.isdecimal() else 0

    def record(self, event: str, **fields: object) -> None:
        line = {"event": event, "t": time.monotonic(), "rank": self.rank}
        line |= {name: self.privacy.masked(value) for name, value in fields.items()}
        self._store(f"events/{self._name}.jsonl", json.dumps(line).encode() + b"\n")

    def dump(self, data: bytes) -> str:
        name = f"dumps/{self._name}-{self.position}.safetensors"
        self._store(name, data)
        return name

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        """An error of ours must not end the job, nor pass unseen."""
        try:
            yield
        except Exception:
            self.record("error", message=self.privacy.masked_message(traceback.format_exc()))

    def step_starts(self) -> None:
        self.files.move_on()
        self.striker.step_starts()

    def update_made(self) -> None:
        self.position += 1
        self.striker.update_made()

    def point(self, name: str) -> None:
        self.record("point", name=name)
        self.striker.reach(name, named=True)

    def end(self) -> None:
        with self.observing():
            self.files.measure()
            final_state, self.final_state = self.final_state, None
            self.record("exit", **(final_state() if final_state else {}))

    def _store(self, name: str, data: bytes) -> None:
        path = os.path.join(self.briefing["folder"], name)
        with self._lock, unobserved(), open(path, "ab") as file:
            file.write(data)


current: Life | None = None


def begin() -> bool:
    global current
    if path := os.environ.get(BRIEFING_VARIABLE):
        with open(path) as file:
            current = Life(json.load(file))
    return current is not None


def fork() -> None:
    """A child of a process that trains is its helper. Any other may be a rank itself."""
    global current
    if parent := current:
        current = Life(parent.briefing, parent if parent.position else parent.helping)
        current.tracked = parent.tracked
