"""The reaper's side of guarding: what happens before each of the job's calls goes on."""

import contextlib
import errno
import fcntl
import json
import os
import shutil
import signal
from collections.abc import Iterator
from typing import Any

import psutil

from unscathed.core.marks import (
    CUT,
    FIRED,
    HAS_OPTIMIZER,
    KILLING,
    PREEMPTING,
    PROBES_OWN_READ,
    RESTARTED,
    TRAINED,
    faults_fired,
)
from unscathed.execution.guarding.caches import is_bytecode
from unscathed.execution.guarding.calls import Call
from unscathed.execution.guarding.originals import look_at
from unscathed.execution.guarding.out_log import OutLog
from unscathed.execution.guarding.preemption import terminate_rest_of_group
from unscathed.execution.guarding.seccomp import Listener
from unscathed.execution.guarding.undo_log import UndoLog

CURRENT_RUN = "current"
"""In the check's scratch folder, a link to the shared folder of the run that is under way."""
SETTINGS = "guard.json"


class Guard:
    """One reaper's. The preloader's reaper outlives a run, and so meets many."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._run: _Run | None = None
        self._lock = os.open(scratch, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_SH)

    def serve(self, listener: Listener) -> None:
        if request := listener.receive():
            run = self._current_run()
            listener.answer(request, run.judge(Call(request)) if run else 0)
            if run:
                run.outside.after_call()

    def clean_up_for_the_harness(self) -> None:
        """Call if that has died, once this reaper's processes have too."""
        # This waits until the other reapers have killed theirs.
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        if run := self._current_run():
            run.outside.undo()
            # They may hold secrets that nobody is left to mask.
            for folder in run.jobs_own:
                shutil.rmtree(folder, ignore_errors=True)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _current_run(self) -> "_Run | None":
        try:
            shared = os.readlink(f"{self._scratch}/{CURRENT_RUN}")
        except FileNotFoundError:
            return None
        if self._run and self._run.shared != shared:
            self._run.close()
            self._run = None
        self._run = self._run or _Run(shared)
        return self._run


class _Run:
    def __init__(self, shared: str) -> None:
        with open(f"{shared}/{SETTINGS}") as file:
            settings = json.load(file)
        self.shared, self.outside = shared, UndoLog(shared)
        self._inside = OutLog(shared, settings["out"], settings["kept"])
        self._out, self.jobs_own = f"{settings['out']}/", (settings["out"], settings["kept"])
        self._unguarded = (self._out, *(f"{folder}/" for folder in settings["unguarded"]))
        self._forgets_saves: bool = settings["forgets_saves"]
        self._cut: dict[str, int] | None = None

    def close(self) -> None:
        self.outside.close()
        self._inside.close()

    def judge(self, call: Call) -> int:
        """The errno with which the call is to fail, or 0."""
        try:
            if call.only_reads:
                self._before_read(call)
                return 0
            paths = call.paths
        except PermissionError:
            # The job may well try a path that is closed to it, which the kernel will refuse.
            if os.access(f"/proc/{call.thread}/cwd", os.F_OK):
                return 0
            message = "the memory of one of the job's processes may not be read"
            self.outside.note("error", message=message)
            return errno.EPERM
        except (OSError, OverflowError):
            return 0
        try:
            if call.op in ("write", "map"):
                return self._before_write(call, paths[0])
            self._before_change(call, paths)
        except OSError as error:
            if _is_alive(call) and (found := look_at(paths[0])) and found.size:
                message = f"no copy of {paths[0]} could be kept: {error.strerror}"
                self.outside.note("error", message=message)
                return error.errno or errno.EIO
        return 0

    def _is_outside(self, path: str) -> bool:
        is_file = path.startswith("/dev/shm/") or not path.startswith(("/dev/", "/proc/", "/sys/"))
        is_unguarded = f"{path}/".startswith(self._unguarded) or is_bytecode(path)
        return path.startswith("/") and is_file and not is_unguarded

    def _names_outside(self, path: str) -> list[str]:
        """Those under which the user has this file. The job may have linked it into {out}."""
        is_outside = self._is_outside(path)
        linked = (
            self.outside.linked_with(path) if is_outside or path.startswith(self._out) else None
        )
        return [path] * is_outside + ([linked] if linked else [])

    def _before_read(self, call: Call) -> None:
        # Before any fault there is no restart, and a start opens thousands of files.
        if call.op == "open" and not call.flags & PROBES_OWN_READ and faults_fired(self.shared):
            self._note_read(call.paths[0])

    def _note_read(self, path: str) -> None:
        if self._is_outside(path):
            self.outside.before_read(path)
        elif path.startswith(self._out) and os.path.isfile(path):
            self._inside.note("read", path)

    def _before_write(self, call: Call, path: str) -> int:
        for name in self._names_outside(path):
            self.outside.before_write(name, **_extent(call))
        if path.startswith(self._out):
            self._inside.note(call.op, path, pid=call.process)
            if call.op == "write" and self._cut and _belongs_to(call, self._cut["pid"]):
                return self._cut_write(call, self._cut["size"], kills=bool(self._cut["kills"]))
        return 0

    def _cut_write(self, call: Call, size: int, *, kills: bool) -> int:
        room = max(size - call.offset, 0)
        if call.size <= room:
            return 0
        call.write_only(room)
        if kills:
            self.outside.note_half_written()
            os.kill(call.thread, signal.SIGKILL)
        return errno.ENOSPC

    def _before_change(self, call: Call, paths: list[str]) -> None:
        if os.path.dirname(paths[-1]) == self.shared:
            self._before_mark(call, os.path.basename(paths[-1]))
        if call.op == "open" and call.flags & os.O_RDWR and not call.flags & os.O_TRUNC:
            self._note_read(paths[0])
        for path, facts in _changes(call, paths):
            is_in_place = call.op in ("open", "truncate", "chmod")
            names = self._names_outside(path) if is_in_place else filter(self._is_outside, [path])
            for name in names:
                self.outside.before_change(name, **facts)
        is_hard_link = call.op == "create" and len(paths) > 1
        if is_hard_link and self._is_outside(paths[0]) and (source := look_at(paths[0])):
            self.outside.note("linked", path=paths[0], inode=source.inode)
        if paths[-1].startswith(self._out):
            self._before_change_inside(call, paths[0], paths[-1])

    def _before_change_inside(self, call: Call, source: str, path: str) -> None:
        empties = call.op == "open" and bool(call.flags & os.O_TRUNC)
        if empties or call.op in ("truncate", "rename", "remove"):
            self._inside.keep(path, in_place=call.op in ("open", "truncate"))
        if call.op == "open":
            self._inside.note("open", path, empties=empties, appends=bool(call.flags & os.O_APPEND))
        elif call.op == "rename":
            self._inside.note_rename(source, path, call.process)
        elif call.op == "remove":
            self._inside.note("remove", path)

    def _before_mark(self, call: Call, name: str) -> None:
        """The probe's marks are files, so we see each at the very moment that it stands for."""
        faults = faults_fired(self.shared)
        if name in (FIRED.format(faults), KILLING):
            self.outside.note_half_written()
            if os.path.exists(cut := f"{self.shared}/{CUT.format(faults)}"):
                with open(cut) as file:
                    self._cut = json.load(file)
        elif name == PREEMPTING:
            terminate_rest_of_group(call.process)
        elif name == RESTARTED.format(faults - 1):
            self.outside.before_restart(faults, self._forgets_saves)
        elif name == TRAINED.format(faults):
            self.outside.note("trained")
        elif name == HAS_OPTIMIZER:
            self.outside.note("optimizer")


def _changes(call: Call, paths: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each path that the call changes, with what `UndoLog.before_change` asks about it."""
    source, path = paths[0], paths[-1]
    if call.op == "open":
        if os.path.isfile(path) or (call.flags & os.O_CREAT and not os.path.lexists(path)):
            appends = {"appends": bool(call.flags & os.O_APPEND), "keeps_content": True}
            yield path, {"size": 0} if call.flags & os.O_TRUNC else appends
    elif call.op == "truncate" and os.path.isfile(path):
        yield path, {"size": call.size}
    elif call.op == "chmod" and os.path.exists(path):
        yield path, {"appends": True, "keeps_content": True}
    elif call.op == "remove" and os.path.lexists(path):
        yield path, {"removes": True}
    elif call.op == "create" and not os.path.lexists(path):
        # A hard link has its source's size.
        yield path, {"size": found.size} if (found := look_at(source)) else {}
    elif call.op == "rename":
        for moved in _tree(source):
            if found := look_at(moved):
                yield moved, {"removes": True}
                yield path + moved.removeprefix(source), {"size": found.size}


def _extent(call: Call) -> dict[str, Any]:
    """What `UndoLog.before_write` asks about a write or a mapping."""
    if call.op == "map":
        return {"is_mapped": True}
    if call.appends:
        return {"appends": True, "added": call.size}
    return {"end": call.offset + call.size, "keeps_content": not call.size}


def _tree(top: str) -> Iterator[str]:
    yield top
    for folder, folders, files in () if os.path.islink(top) else os.walk(top):
        yield from (os.path.join(folder, name) for name in (*folders, *files))


def _is_alive(call: Call) -> bool:
    return os.path.exists(f"/proc/{call.thread}/cwd")


def _belongs_to(call: Call, pid: int) -> bool:
    """Whether that process makes the call, or one that it has started."""
    with contextlib.suppress(psutil.Error):
        caller = psutil.Process(call.process)
        return caller.pid == pid or pid in (parent.pid for parent in caller.parents())
    return False
