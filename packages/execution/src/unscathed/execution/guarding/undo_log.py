"""What one run of a job has changed outside {out}, and undoing that.

The harness and each reaper append to one file, and read each other's lines. So whichever of them
lives longest can undo the run.
"""

import contextlib
import fcntl
import json
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Collection, Iterator
from typing import Any

from unscathed.core.state_folder import state_folder
from unscathed.execution.guarding.changes import Change, await_effect, open_for_writing
from unscathed.execution.guarding.originals import Original, Originals, is_special, look_at

# What a job prepares is made again in each run, unless it is this large.
_SMALLEST_DATA_SET = 1 << 20


class UndoLog:
    def __init__(self, run: str, machine: str = "") -> None:
        """`run` is the run's shared folder. Another `machine` has a log for its own disks."""
        self._originals = Originals(os.path.join(os.path.dirname(run), f"originals{machine}"))
        self._file = open(os.path.join(run, f"undo{machine}.jsonl"), "a+b")  # noqa: SIM115
        self._file.seek(0)
        self._changes: dict[str, Change] = {}
        # By inode, the files outside {out} to which the job has made a hard link.
        self._linked: dict[int, str] = {}
        # The user's file that the call which we are about to let go will change, as it is now.
        self._awaited: tuple[str, Original | None] | None = None
        self._has_optimizer = self._has_trained = self._is_resuming = False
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

    def before_change(self, path: str, **call: Any) -> None:
        """`call` has the `size` that the file gets, if it gets one, and whether it `appends`."""
        with self._latest():
            if path not in self._changes:
                if is_special(look_at(path)):
                    return
                self._append("first", path=path, original=self._originals.keep(path))
            self._append_change(path, call)

    def before_write(self, path: str, **call: Any) -> None:
        """`call` has how much is `added`, or the `end` of the write, or that it `is_mapped`."""
        with self._latest():
            if path in self._changes:
                self._append_change(path, call)

    def after_call(self) -> None:
        """Any later change of the user's file is then known to be another program's."""
        if self._awaited:
            (path, before), self._awaited = self._awaited, None
            with self._latest():
                if found := await_effect(path, before):
                    self._append("seen", path=path, found=found)

    def before_read(self, path: str) -> None:
        with self._latest():
            change = self._changes.get(path)
            if change and change.is_saved(path) and (change.saved_after or 0) < self._restarts:
                self._append("read", path=path)

    def note(self, event: str, **fields: object) -> None:
        """`optimizer` and `trained` tell how far the job is. See `_apply` for the others."""
        with self._latest():
            self._append(event, **fields)

    def linked_with(self, path: str) -> str | None:
        """The file outside {out} that is this one too, through a hard link of the job's."""
        with self._latest():
            found = look_at(path) if self._linked else None
            source = self._linked.get(found.inode) if found else None
            is_same = source and os.path.exists(source) and os.path.samefile(source, path)
            return source if is_same and source != path else None

    def note_half_written(self) -> None:
        """Call before a kill, which would tear the files that are being written anew."""
        with self._latest():
            emptied = [path for path, change in self._changes.items() if change.is_emptied]
            for path in open_for_writing(emptied):
                self._append("half_written", path=path)

    def before_restart(self, faults: int, forget_saves: bool) -> None:
        """Put back what a kill has torn, and with `forget_saves` all that training has changed."""
        with self._latest():
            if faults <= self._restarts:
                return
            paths = {
                path
                for path, change in self._changes.items()
                if change.is_half_written or (forget_saves and change.is_saved(path))
            }
            # The job's launcher may live on.
            self._undo(paths - open_for_writing(paths))
            self._append("restart", faults=faults)

    def changed(self) -> set[str]:
        with self._latest():
            return set(self._changes)

    def leaves_files(self) -> bool:
        """Whether the run has so far left a file, other than a log, that a restart might need."""
        with self._latest():
            changed = (path for path, change in self._changes.items() if not change.only_appended)
            return any(os.path.isfile(path) or os.path.islink(path) for path in changed)

    def undo(self, keep_data_set: bool = False) -> None:
        """Call once all of the job's processes are dead."""
        with self._latest():
            for path in open_for_writing(self._changes):
                self._changes[path].is_shared = True
            self._undo(self._changes.keys() - (self._data_set() if keep_data_set else set()))

    def add_findings_of(self, other: "UndoLog") -> None:
        with other._latest():
            self.read_back |= other.read_back
            self.resumed_from |= other.resumed_from
            self.left_alone |= other.left_alone

    def _undo(self, paths: Collection[str]) -> None:
        changes = {path: self._changes[path] for path in sorted(paths)}
        shared = [path for path, c in changes.items() if c.is_shared or c.is_by_another(path)]
        for path in shared:
            self._leave_alone(path)
        # A database needs its journal, which has its name and more.
        journals = tuple(f"{path}-" for path in shared)
        ours = [path for path in changes if path not in shared and not path.startswith(journals)]
        steps = (self._originals.unlock, ours), (self._originals.clear, ours[::-1])
        for step, order in (*steps, (self._originals.put_back, ours)):
            for path in order:
                try:
                    step(path, changes[path].original)
                except OSError:
                    self._leave_alone(path)
        for path in paths:
            self._append("undone", path=path)

    def _leave_alone(self, path: str) -> None:
        change, kept = self._changes[path], None
        if path in self.left_alone or (change.original and look_at(path) == change.original):
            return
        if change.original and stat.S_ISREG(change.original.mode) and not change.only_appended:
            kept = _rescue(self._originals.copy_of(path, change.original), os.path.basename(path))
        self._append("left_alone", path=path, kept=kept)

    def _data_set(self) -> set[str]:
        """All that the job has prepared or none, since a small file may mark the rest as done."""
        prepared = {p for p, c in self._changes.items() if c.is_of_a_data_set(p)}
        size = sum(found.size for path in prepared if (found := look_at(path)))
        # What it has only moved is no new data, and goes back.
        has_moved = any(c.original and not os.path.lexists(p) for p, c in self._changes.items())
        return (
            prepared
            if size >= _SMALLEST_DATA_SET and self._has_trained and not has_moved
            else set()
        )

    @contextlib.contextmanager
    def _latest(self) -> Iterator[None]:
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            for line in self._file:
                self._apply(json.loads(line))
            yield
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def _append_change(self, path: str, call: dict[str, Any]) -> None:
        change, before = self._changes[path], look_at(path)
        is_shared = change.is_by_another(path)
        self._append("change", path=path, t=time.time(), is_shared=is_shared, before=before, **call)
        if not change.original or not stat.S_ISREG(change.original.mode):
            return
        if call.get("keeps_content"):
            self._append("seen", path=path, found=before)
        elif not call.get("removes") and not change.is_mapped:
            self._awaited = path, before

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
                self._changes[path] = Change(original, original.size if original else 0)
            case "change":
                restarts = self._restarts if self._has_trained else None
                self._changes[path].apply(line, self._has_optimizer, restarts)
            case "seen" if path in self._changes:
                self._changes[path].last_seen = line["found"] and Original(*line["found"])
            case "linked":
                self._linked[line["inode"]] = path
            case "read":
                change = self._changes[path]
                self.read_back.add(path)
                if self._is_resuming and change.original and not change.only_appended:
                    self.resumed_from.add(path)
            case "optimizer":
                self._has_optimizer = True
            case "trained":
                self._has_optimizer, self._has_trained, self._is_resuming = True, True, False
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


def _rescue(copy: str, name: str) -> str:
    """Move an original to where it outlives the check."""
    rescued = f"{os.path.basename(copy)[:12]}-{name}"
    try:
        return shutil.copy2(copy, os.path.join(state_folder(), rescued))
    except OSError:
        # Beside the scratch folder, where a link takes no room.
        folder = tempfile.mkdtemp(prefix="unscathed-original-", dir="/tmp")
        os.link(copy, path := os.path.join(folder, name))
        return path
