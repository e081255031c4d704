"""The warden's side of guarding: what happens before each of the job's calls goes on."""

import contextlib
import errno
import fcntl
import json
import os
import shutil
import signal
from collections.abc import Iterator

import psutil

from unscathed.core.briefing import (
    CUT,
    FIRED,
    KILLING,
    PREEMPTING,
    PROBES_OWN_READ,
    RESTARTED,
    TRAINED,
    faults_fired,
)
from unscathed.execution.guarding.caches import is_in_a_compiler_cache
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
    """One warden's. The preloader's warden outlives a run, and so meets many."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._run: _Run | None = None
        self._lock = os.open(scratch, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_SH)

    def serve(self, listener: Listener) -> None:
        if request := listener.receive():
            run = self._current_run()
            listener.answer(request, run.judge(Call(request)) if run else 0)

    def clean_up_for_the_harness(self) -> None:
        """Call if that has died, once this warden's processes have too."""
        # This waits until the other wardens have killed theirs.
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        if run := self._current_run():
            run.outside.undo()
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
        self._out = f"{settings['out']}/"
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
            self.outside.note_error("the memory of one of the job's processes may not be read")
            return errno.EPERM
        except (OSError, OverflowError):
            return 0
        try:
            if call.op in ("write", "map"):
                return self._before_write(call, paths[0])
            self._before_change(call, paths)
        except OSError as error:
            if _is_alive(call) and (found := look_at(paths[0])) and found.size:
                self.outside.note_error(f"no copy of {paths[0]} could be kept: {error.strerror}")
                return error.errno or errno.EIO
        return 0

    def _is_outside(self, path: str) -> bool:
        is_file = path.startswith("/dev/shm/") or not path.startswith(("/dev/", "/proc/", "/sys/"))
        is_unguarded = f"{path}/".startswith(self._unguarded) or is_in_a_compiler_cache(path)
        return path.startswith("/") and is_file and not is_unguarded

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
        if self._is_outside(path) and call.op == "map":
            self.outside.before_mapping(path)
        elif self._is_outside(path):
            self.outside.before_write(path, call.size)
        elif path.startswith(self._out):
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
        for path, flags, size in _changes(call, paths):
            if self._is_outside(path):
                self.outside.before_change(path, flags, size)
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
            self.outside.note_training()


def _changes(call: Call, paths: list[str]) -> Iterator[tuple[str, int, int | None]]:
    """Each path that the call changes, with the flags of an `open`, and the size that it gets."""
    source, path = paths[0], paths[-1]
    if call.op == "open":
        if os.path.isfile(path) or (call.flags & os.O_CREAT and not os.path.lexists(path)):
            yield path, call.flags, 0 if call.flags & os.O_TRUNC else None
    elif call.op == "truncate" and os.path.isfile(path):
        yield path, 0, call.size
    elif call.op == "remove" and os.path.lexists(path):
        yield path, 0, None
    elif call.op == "create" and not os.path.lexists(path):
        # A hard link has its source's size.
        yield path, 0, found.size if (found := look_at(source)) else None
    elif call.op == "rename":
        for moved in _tree(source):
            if found := look_at(moved):
                yield moved, 0, None
                yield path + moved.removeprefix(source), 0, found.size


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
