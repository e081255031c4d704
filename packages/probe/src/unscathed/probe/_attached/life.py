"""One process of the job: its record, how far it has come, and the fault that waits for it."""

import contextlib
import json
import os
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from unscathed.core.briefing import BRIEFING_VARIABLE, CELL_VARIABLE, faults_fired
from unscathed.probe._attached.privacy import Privacy
from unscathed.probe._attached.striker import Striker

_SNIFFED_BYTES = 512


class Life:
    def __init__(self, briefing: dict[str, Any], helping: "Life | None" = None) -> None:
        self.briefing = briefing
        self.helping = helping
        self.pid = os.getpid()
        self.cell = int(os.environ.get(CELL_VARIABLE, 0))
        self.generation: int = helping.generation if helping else faults_fired(briefing["shared"])
        # How many updates this process has made.
        self.position = 0
        self.dumped_bytes = 0
        self.tracked: dict[str, object] = {}
        self.logged: list[tuple[str, str]] = []
        self.final_state: Callable[[], dict[str, Any]] | None = None
        self.striker = Striker(self)
        self.privacy = Privacy(briefing)
        self._name = f"{self.pid}-{time.monotonic_ns()}"
        self._rank = helping.rank if helping else None
        self._lock = threading.RLock()
        self._file_events = 0
        self._ordinals: Counter[int | None] = Counter()
        self._unmeasured: dict[str, int] = {}
        self._read: set[str] | None = set()
        self.is_saving = False
        self.record("process", format=1, cell=self.cell, generation=self.generation)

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
        self.dumped_bytes += len(data)
        return name

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        """An error of ours must not end the job, nor pass unseen."""
        try:
            yield
        except Exception:
            self.record("error", message=self.privacy.masked_message(traceback.format_exc()))

    def move_on(self) -> None:
        self.measure_files()
        if self.is_saving:
            self.is_saving = False
            self.record("moved_on")

    def step_starts(self) -> None:
        self.move_on()
        self.striker.step_starts()

    def update_made(self) -> None:
        self.position += 1
        self.striker.update_made()

    def point(self, name: str) -> None:
        self.record("point", name=name)
        self.striker.reach(name, named=True)

    def file_event(self, op: str, path: str, written: str | None) -> None:
        """`op` is about to happen. `written` is the file whose content then tells what it was."""
        with self._lock:
            self.measure_files()
            background = threading.current_thread() is not threading.main_thread()
            background = background or not self.position
            position = None if background else self.position
            ordinal = self._ordinals[position]
            self._ordinals[position] += 1
            self.is_saving = self.is_saving or not background
            self._read = self._read if background else None
            self.striker.reach_file(op, position, ordinal)
            self.record("file", op=op, path=path, background=background, ordinal=ordinal)
            if written:
                self._unmeasured[written] = self._file_events
            self._file_events += 1
            # After a rename there is nothing left under the old name.
            if op == "rename":
                self.measure_files()

    def file_read(self, path: str) -> None:
        """Only until its first save, after which it has nothing left to resume from."""
        if self._read is not None and path not in self._read:
            self._read.add(path)
            self.record("read", path=path)

    def measure_files(self) -> None:
        with self._lock:
            for path, index in list(self._unmeasured.items()):
                try:
                    size, head = _size_and_head(path)
                except OSError:
                    continue
                if size:
                    del self._unmeasured[path]
                    binary = b"\0" in head or head.startswith(b"\x80")
                    self.record("written", index=index, size=size, binary=binary)

    def end(self) -> None:
        with self.observing():
            self.measure_files()
            final_state, self.final_state = self.final_state, None
            self.record("exit", **(final_state() if final_state else {}))

    def _store(self, name: str, data: bytes) -> None:
        path = os.path.join(self.briefing["folder"], name)
        with self._lock, unobserved(), open(path, "ab") as file:
            file.write(data)


def _size_and_head(path: str) -> tuple[int, bytes]:
    if not os.path.isfile(path):
        return 0, b""
    with unobserved(), open(path, "rb") as file:
        return os.fstat(file.fileno()).st_size, file.read(_SNIFFED_BYTES)


class _Thread(threading.local):
    is_unobserved = False


this_thread = _Thread()
current: Life | None = None


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    before, this_thread.is_unobserved = this_thread.is_unobserved, True
    try:
        yield
    finally:
        this_thread.is_unobserved = before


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
