"""What one run of a job has changed outside {out}, and undoing that.

The harness and each warden append to one file, and read each other's lines. So whichever of them
lives longest can undo the run.
"""

import contextlib
import fcntl
import glob
import json
import os
import shutil
import stat
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from unscathed.core.state_folder import state_folder
from unscathed.execution.guarding.originals import Original, Originals, is_special, look_at

# What a job prepares before it trains is made again in each run, unless it is this large.
_SMALLEST_DATA_SET = 1 << 20
# A file that changed this long after the job's last call for it was changed by someone else.
_LONGEST_CALL_S = 2.0
_SLOWEST_BYTES_PER_S = 1e7


@dataclass
class _Change:
    original: Original | None
    # The size that the job's calls can account for.
    largest: int
    last_call: float = 0.0
    # How many restarts there had been by the job's first change of it in training, if it made one.
    saved_after: int | None = None
    only_appended: bool = True
    # Writes to a mapped file pass us by.
    is_mapped: bool = False
    is_emptied: bool = False
    is_half_written: bool = False
    is_shared: bool = False


class UndoLog:
    def __init__(self, run: str) -> None:
        """`run` is the run's shared folder."""
        self._originals = Originals(os.path.join(os.path.dirname(run), "originals"))
        self._file = open(os.path.join(run, "undo.jsonl"), "a+b")  # noqa: SIM115
        self._file.seek(0)
        self._changes: dict[str, _Change] = {}
        self._has_trained = self._is_resuming = False
        self._restarts = 0
        self.read_back: set[str] = set()
        """The files that the job saved in training, and read after a restart."""
        self.resumed_from: set[str] = set()
        """Those of them that a resume read, and for which an older file could stand in."""
        self.left_alone: dict[str, str | None] = {}
        """What could not be put back, each with a copy of its original if that is at risk."""
        self.error: str | None = None

    def close(self) -> None:
        self._file.close()

    def before_change(self, path: str, flags: int = 0, size: int | None = None) -> None:
        """`flags` are those of open(2). `size` is the one that the change gives the file."""
        with self._latest():
            if path not in self._changes:
                if is_special(look_at(path)):
                    return
                self._append("first", path=path, original=self._originals.keep(path))
            self._append_change(path, flags=flags, size=size)

    def before_write(self, path: str, count: int) -> None:
        with self._latest():
            if path in self._changes:
                self._append_change(path, flags=os.O_APPEND, added=count)

    def before_mapping(self, path: str) -> None:
        with self._latest():
            if path in self._changes:
                self._append_change(path, flags=0, is_mapped=True)

    def before_read(self, path: str) -> None:
        with self._latest():
            change = self._changes.get(path)
            if change and change.saved_after is not None and change.saved_after < self._restarts:
                self._append("read", path=path)

    def note_error(self, message: str) -> None:
        with self._latest():
            self._append("error", message=message)

    def note_training(self) -> None:
        with self._latest():
            self._append("trained")

    def note_half_written(self) -> None:
        """Call before a kill, which would tear the files that are being written anew."""
        with self._latest():
            emptied = [path for path, change in self._changes.items() if change.is_emptied]
            for path in _open_for_writing(emptied):
                self._append("half_written", path=path)

    def before_restart(self, faults: int, forget_saves: bool) -> None:
        """Put back what a kill has torn, and with `forget_saves` all that training has changed."""
        with self._latest():
            if faults <= self._restarts:
                return
            paths = {
                path
                for path, change in self._changes.items()
                if change.is_half_written or (forget_saves and change.saved_after is not None)
            }
            # The job's launcher may live on.
            self._undo(paths - _open_for_writing(paths))
            self._append("restart", faults=faults)

    def undo(self, keep_data_sets: bool = False) -> None:
        """Call once all of the job's processes are dead."""
        with self._latest():
            for path in _open_for_writing(self._changes):
                self._changes[path].is_shared = True
            self._undo(self._changes.keys() - (self._data_sets() if keep_data_sets else set()))

    def _undo(self, paths: Collection[str]) -> None:
        for path in paths:
            if self._changes[path].is_shared or self._was_changed_by_another(path):
                self._leave_alone(path)
        ours = sorted(path for path in paths if path not in self.left_alone)
        for path in reversed(ours):
            with self._or_leave_alone(path):
                self._originals.clear(path, self._changes[path].original)
        for path in ours:
            with self._or_leave_alone(path):
                if original := self._changes[path].original:
                    self._originals.put_back(path, original)
        for path in paths:
            self._append("undone", path=path)

    @contextlib.contextmanager
    def _or_leave_alone(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError:
            self._leave_alone(path)

    def _leave_alone(self, path: str) -> None:
        change, kept = self._changes[path], None
        if change.original and look_at(path) == change.original:
            return
        if change.original and stat.S_ISREG(change.original.mode) and not change.only_appended:
            copy = self._originals.copy_of(path, change.original)
            kept = f"{state_folder()}/{os.path.basename(copy)[:12]}-{os.path.basename(path)}"
            shutil.copy2(copy, kept)
        self._append("left_alone", path=path, kept=kept)

    def _was_changed_by_another(self, path: str) -> bool:
        change, found = self._changes[path], look_at(path)
        if not found or not stat.S_ISREG(found.mode):
            return False
        call_ended = change.last_call + _LONGEST_CALL_S + found.size / _SLOWEST_BYTES_PER_S
        is_late = found.modified_ns / 1e9 > call_ended and not change.is_mapped
        return found.size > change.largest or is_late

    def _data_sets(self) -> set[str]:
        """The new files that the job made before it trained, in each folder that has much."""
        new = {p for p, c in self._changes.items() if not c.original and c.saved_after is None}
        folders, sizes = dict[str, str](), Counter[str]()
        for path in sorted(new):
            parent = os.path.dirname(path)
            folders[path] = folders.get(parent, path if os.path.isdir(path) else parent)
            sizes[folders[path]] += found.size if (found := look_at(path)) else 0
        return {path for path in new if sizes[folders[path]] >= _SMALLEST_DATA_SET}

    @contextlib.contextmanager
    def _latest(self) -> Iterator[None]:
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            for line in self._file:
                self._apply(json.loads(line))
            yield
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def _append_change(self, path: str, **fields: object) -> None:
        is_shared = self._was_changed_by_another(path)
        self._append("change", path=path, t=time.time(), is_shared=is_shared, **fields)

    def _append(self, event: str, **fields: object) -> None:
        line = json.dumps({"event": event, **fields})
        self._file.write(line.encode() + b"\n")
        self._file.flush()
        self._apply(json.loads(line))

    def _apply(self, line: dict[str, Any]) -> None:
        path = line.get("path", "")
        match line["event"]:
            case "first":
                original = line["original"] and Original(*line["original"])
                self._changes[path] = _Change(original, original.size if original else 0, 1e99)
            case "change":
                self._apply_change(self._changes[path], line)
            case "read":
                change = self._changes[path]
                self.read_back.add(path)
                if self._is_resuming and change.original and not change.only_appended:
                    self.resumed_from.add(path)
            case "trained":
                self._has_trained, self._is_resuming = True, False
            case "restart":
                self._restarts, self._is_resuming = line["faults"], True
            case "half_written":
                self._changes[path].is_half_written = True
            case "left_alone":
                self.left_alone[path] = line["kept"]
            case "error":
                self.error = self.error or line["message"]
            case "undone":
                del self._changes[path]

    def _apply_change(self, change: _Change, line: dict[str, Any]) -> None:
        flags, size = line["flags"], line.get("size")
        change.largest = (change.largest if size is None else size) + line.get("added", 0)
        change.last_call = line["t"]
        change.is_shared |= line["is_shared"]
        change.only_appended &= bool(flags & os.O_APPEND)
        change.is_mapped |= line.get("is_mapped", False)
        change.is_emptied |= size == 0
        if self._has_trained and change.saved_after is None:
            change.saved_after = self._restarts


def _open_for_writing(paths: Iterable[str]) -> set[str]:
    """Those of `paths` that some process is writing."""
    wanted, found = set(paths), set()
    for link in glob.iglob("/proc/[0-9]*/fd/*") if wanted else ():
        with contextlib.suppress(OSError):
            if (path := os.readlink(link)) in wanted and os.lstat(link).st_mode & stat.S_IWUSR:
                found.add(path)
    return found
