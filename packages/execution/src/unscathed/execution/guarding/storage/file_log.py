"""Recording what one process and its helpers do to files: each change, and when it is complete."""

import contextlib
import glob
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from unscathed.core import clock

SNIFFED_BYTES = 512
# A writer in the background is taken to have finished once it has done nothing for this long.
_QUIET_S, _LONGEST_WAIT_S = 0.3, 10.0


@dataclass(eq=False)
class Change:
    """One operation on a file. A write lasts until its file is closed or synced."""

    op: str
    path: str
    # The process and the thread that make it.
    pid: int
    thread: int
    source: str | None = None
    is_object: bool = False
    # Whether the probe has told of it, and its file is yet to be opened.
    is_announced: bool = False
    t: float = field(default_factory=clock.now)
    # The file as it was before.
    before: object = None
    # As a fault names it. `updates` is None unless the thread that trains makes it.
    name: str = ""
    updates: int | None = None
    nth: int = 0
    # Its place in the log, and the bytes that it has written.
    index: int = 0
    size: int = 0
    recorded_size: int = 0
    is_binary: bool = False
    has_failed: bool = False


class FileLog:
    def __init__(self, record: Callable[..., None], name_of: Callable[[str], str]) -> None:
        self._record, self._name_of = record, name_of
        self._counts: Counter[tuple[int | None, str, str]] = Counter()
        self._unfinished: list[Change] = []
        self._changed: set[str] = set()
        self._read: dict[str, int] | None = {}
        self._last_change = 0.0
        self.is_saving = False
        self.has_saved_or_loaded = False
        """Since the job last called its model."""
        self.has_saved = False
        """Since the probe last asked."""
        self.has_helpers = False
        """Whether another thread or process has written for it."""

    def begin(self, change: Change, updates: int | None) -> Change:
        """It is about to happen."""
        if change.op != "append":
            self.settle()
        change.name, change.updates = self._name_of(change.path), updates
        change.before, change.index = _identity(change.path), self._counts.total()
        # Logs are flushed in any order, so each counts its own appends.
        counted = updates, change.op, change.name if change.op == "append" else ""
        change.nth = self._counts[counted]
        self._counts[counted] += 1
        self._record(
            "file",
            t=change.t,
            op=change.op,
            path=change.name,
            source=change.source and self._name_of(change.source),
            background=updates is None,
            nth=change.nth,
            thread=change.thread,
            is_object=change.is_object,
        )
        if change.op != "append":
            self._take_up(change)
        return change

    def read(self, change: Change, updates: int) -> bool:
        """Whether it is the first read of a file that a resume may need."""
        is_own = any(f"{change.path}/".startswith(f"{own}/") for own in self._changed)
        if self._read is None or change.path in self._read or is_own:
            return False
        change.name, change.updates = self._name_of(change.path), updates
        change.nth = self._read[change.path] = len(self._read)
        self.has_saved_or_loaded = self.has_saved_or_loaded or not updates
        return True

    def write_to(self, path: str) -> Change | None:
        """The write that is under way."""
        return next((c for c in self._unfinished if (c.op, c.path) == ("write", path)), None)

    def end_write(self, path: str) -> None:
        if write := self.write_to(path):
            self.finish(write)

    def add_bytes(self, change: Change, count: int) -> None:
        change.size += count
        # Its writer may die at any time, so the size is also recorded whenever it has doubled.
        if change.size >= 2 * change.recorded_size:
            self._record_size(change)

    def fail(self, change: Change) -> None:
        if not change.has_failed:
            change.has_failed = True
            self._record("failed", index=change.index)
        # A write whose file is still open may be tried again.
        if change in self._unfinished and (change.op != "write" or change.is_object):
            self._unfinished.remove(change)

    def finish(self, change: Change) -> None:
        self._unfinished.remove(change)
        if change.is_object and change.op == "write":
            change.size, change.is_binary = size_and_kind(change.path)
        self._record_size(change)
        self._record("done", index=change.index)

    def settle(self) -> None:
        """Finish the changes that have taken effect."""
        for change in [change for change in self._unfinished if _is_complete(change)]:
            self.finish(change)

    def move_on(self) -> None:
        """The thread that trains has gone on to a step, or to its end."""
        self.settle()
        for change in [change for change in self._unfinished if change.updates is not None]:
            self.finish(change)

    def await_quiet(self) -> Iterator[None]:
        began = clock.now()
        while (now := clock.now()) - began < _LONGEST_WAIT_S:
            self.settle()
            is_busy = any(c.updates is None and not c.has_failed for c in self._unfinished)
            if not is_busy and now - max(self._last_change, began) > _QUIET_S:
                return
            yield

    def _take_up(self, change: Change) -> None:
        self._last_change, self.has_saved = change.t, True
        if change.op in ("write", "rename", "link"):
            self._unfinished.append(change)
            self._changed.add(change.path)
        if change.updates is None:
            self.has_helpers = True
            return
        self.has_saved_or_loaded = True
        if change.updates:
            # After its first save it has nothing left to resume from.
            self.is_saving, self._read = True, None

    def _record_size(self, change: Change) -> None:
        if change.size > change.recorded_size:
            change.recorded_size = change.size
            self._record("written", index=change.index, size=change.size, binary=change.is_binary)


def is_binary(head: bytes) -> bool:
    return b"\0" in head or head.startswith(b"\x80")


def size_and_kind(path: str) -> tuple[int, bool]:
    """A file's size, and whether it is binary. Anything else has the size 0."""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return os.fstat(file.fileno()).st_size, is_binary(file.read(SNIFFED_BYTES))
    return 0, False


def _identity(path: str) -> object:
    with contextlib.suppress(OSError):
        found = os.lstat(path)
        return found.st_ino, found.st_ctime_ns, found.st_size
    return None


def _is_complete(change: Change) -> bool:
    if change.op != "write" or change.is_object:
        return _identity(change.path) != change.before
    has_begun = change.size or _identity(change.path) != change.before
    return bool(has_begun) and not _has_open(change.pid, change.path)


def _has_open(pid: int, path: str) -> bool:
    for link in glob.iglob(f"/proc/{pid}/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == path:
                return True
    return False
