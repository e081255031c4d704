"""Recording what one process does to the files in {out}: each change, and when it is complete."""

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from unscathed.core.marks import PROBES_OWN_READ
from unscathed.probe._attached.process_log import ProcessLog, unobserved

_SNIFFED_BYTES = 512
# A writer in the background is taken to have finished once it has done nothing for this long.
_QUIET_S, _LONGEST_WAIT_S = 0.3, 10.0


class _Begun(NamedTuple):
    """A change in the background. It is complete once the file has changed, and is closed."""

    path: str
    before: object


class FileRecord:
    def __init__(self, log: ProcessLog) -> None:
        self._log = log
        self.before_change: Callable[[str, int | None, int], None] = lambda op, updates, nth: None
        self._lock = threading.RLock()
        self._count = 0
        self._counts: Counter[tuple[int | None, str]] = Counter()
        self._unmeasured: dict[str, int] = {}
        # The last change of each thread in the background, until it is complete.
        self._begun: dict[int, _Begun] = {}
        self._last_change = 0.0
        self._read: set[str] | None = set()
        self.is_saving = False
        self.has_saved_or_loaded = False
        """Since the job last called its model. That call was then no part of a step."""

    def change(self, op: str, path: str, written: str | None) -> None:
        """`op` is about to happen. `written` is the file whose content then tells what it was."""
        log = self._log
        with self._lock:
            self.measure()
            in_thread = threading.current_thread() is not threading.main_thread()
            background = in_thread or not log.updates
            updates = None if background else log.updates
            self.is_saving = self.is_saving or not background
            self.has_saved_or_loaded = self.has_saved_or_loaded or not in_thread
            self._read = self._read if background else None
            # Of ranks that race to make a folder, any may be the one that does.
            nth = self._counts[updates, op]
            self._counts[updates, op] += 1
            self.before_change(op, updates, nth)
            log.record("file", op=op, path=path, background=background, nth=nth)
            if written:
                self._unmeasured[written] = self._count
            self._count += 1
            self._last_change = time.monotonic()
            if in_thread and op in ("write", "rename", "link"):
                whole = os.path.join(log.config.out, path)
                self._begun[threading.get_ident()] = _Begun(whole, _identity(whole))
            # After a rename there is nothing left under the old name.
            if op == "rename":
                self.measure()

    def read(self, path: str) -> None:
        """Only until its first save, after which it has nothing left to resume from."""
        if self._read is not None and path not in self._read:
            self._read.add(path)
            self._log.record("read", path=path)
            self.has_saved_or_loaded = self.has_saved_or_loaded or not self._log.updates

    def move_on(self) -> None:
        """The training thread has gone on to a step."""
        self.measure()
        self._note_if_settled()
        if self.is_saving:
            self.is_saving = False
            self._log.record("moved_on")

    def await_quiet(self) -> None:
        began = time.monotonic()
        while (now := time.monotonic()) - began < _LONGEST_WAIT_S:
            self._note_if_settled()
            if not self._begun and now - max(self._last_change, began) > _QUIET_S:
                break
            time.sleep(0.01)
        self.measure()

    def measure(self) -> None:
        with self._lock:
            others = [
                b.path for thread, b in self._begun.items() if thread != threading.get_ident()
            ]
            being_written = _open_files().intersection(others) if others else ()
            for path, index in list(self._unmeasured.items()):
                if path in being_written:
                    continue
                try:
                    size, head = _size_and_head(path)
                except OSError:
                    continue
                if size:
                    del self._unmeasured[path]
                    binary = b"\0" in head or head.startswith(b"\x80")
                    self._log.record("written", index=index, size=size, binary=binary)

    def _note_if_settled(self) -> None:
        with self._lock:
            paths = {begun.path for begun in self._begun.values()}
            has_changed = all(_identity(path) != before for path, before in self._begun.values())
            if paths and has_changed and not paths & _open_files():
                self._begun.clear()
                self._log.record("settled")


def _identity(path: str) -> object:
    with contextlib.suppress(OSError):
        found = os.lstat(path)
        return found.st_ino, found.st_ctime_ns
    return None


def _open_files() -> set[str]:
    paths = set()
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            paths.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return paths


def _size_and_head(path: str) -> tuple[int, bytes]:
    if not os.path.isfile(path):
        return 0, b""
    with unobserved(), open(os.open(path, os.O_RDONLY | PROBES_OWN_READ), "rb") as file:
        return os.fstat(file.fileno()).st_size, file.read(_SNIFFED_BYTES)
