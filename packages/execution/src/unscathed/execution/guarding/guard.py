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

from unscathed.core.briefing import CUT, FIRED, KILLING, RESTARTED, TRAINED, faults_fired
from unscathed.execution.guarding.caches import is_in_a_compiler_cache
from unscathed.execution.guarding.calls import Call
from unscathed.execution.guarding.originals import look_at
from unscathed.execution.guarding.seccomp import Listener
from unscathed.execution.guarding.undo_log import UndoLog

CURRENT_RUN = "current"
"""In the check's scratch folder, a link to the shared folder of the run that is under way."""
SETTINGS = "guard.json"
_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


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
            run.log.undo()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _current_run(self) -> "_Run | None":
        try:
            shared = os.readlink(f"{self._scratch}/{CURRENT_RUN}")
        except FileNotFoundError:
            return None
        if self._run and self._run.shared != shared:
            self._run.log.close()
            self._run = None
        self._run = self._run or _Run(shared)
        return self._run


class _Run:
    def __init__(self, shared: str) -> None:
        self.shared, self.log = shared, UndoLog(shared)
        with open(f"{shared}/{SETTINGS}") as file:
            settings = json.load(file)
        self._out = f"{settings['out']}/"
        self._unguarded = (self._out, *(f"{folder}/" for folder in settings["unguarded"]))
        self._forgets_saves: bool = settings["forgets_saves"]
        self._cut: dict[str, int] | None = None

    def judge(self, call: Call) -> int:
        """The errno with which the call is to fail, or 0."""
        try:
            if call.op == "open" and not call.flags & _CHANGING:
                self._before_read(call)
                return 0
            paths = call.paths
        except PermissionError:
            self.log.note_error("the memory of one of the job's processes may not be read")
            return errno.EPERM
        except (OSError, OverflowError):
            # The kernel will find the same fault with it.
            return 0
        try:
            if call.op == "write":
                return self._before_write(call, paths[0])
            self._before_change(call, paths)
        except OSError as error:
            if _is_alive(call) and (found := look_at(paths[0])) and found.size:
                self.log.note_error(f"no copy of {paths[0]} could be kept: {error.strerror}")
                return error.errno or errno.EIO
        return 0

    def _is_outside(self, path: str) -> bool:
        is_file = path.startswith("/dev/shm/") or not path.startswith(("/dev/", "/proc/", "/sys/"))
        is_unguarded = f"{path}/".startswith(self._unguarded) or is_in_a_compiler_cache(path)
        return path.startswith("/") and is_file and not is_unguarded

    def _before_read(self, call: Call) -> None:
        if faults_fired(self.shared) and self._is_outside(path := call.paths[0]):
            self.log.before_read(path)

    def _before_write(self, call: Call, path: str) -> int:
        if self._is_outside(path):
            self.log.before_write(path, call.size)
        elif self._cut and path.startswith(self._out) and _belongs_to(call, self._cut["pid"]):
            room = max(self._cut["size"] - call.offset, 0)
            if call.size > room:
                call.write_only(room)
                if self._cut["kills"]:
                    self.log.note_half_written()
                    os.kill(call.thread, signal.SIGKILL)
                return errno.ENOSPC
        return 0

    def _before_change(self, call: Call, paths: list[str]) -> None:
        if os.path.dirname(paths[-1]) == self.shared:
            self._before_mark(os.path.basename(paths[-1]))
        for path, flags, size in _changes(call, paths):
            if self._is_outside(path):
                if flags & os.O_RDWR and size is None:
                    self.log.before_read(path)
                self.log.before_change(path, flags, size)

    def _before_mark(self, name: str) -> None:
        """The probe's marks are files, so we see each at the very moment that it stands for."""
        faults = faults_fired(self.shared)
        if name in (FIRED.format(faults), KILLING):
            self.log.note_half_written()
            if os.path.exists(cut := f"{self.shared}/{CUT.format(faults)}"):
                with open(cut) as file:
                    self._cut = json.load(file)
        elif name == RESTARTED.format(faults - 1):
            self.log.before_restart(faults, self._forgets_saves)
        elif name == TRAINED.format(faults):
            self.log.note_training()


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
    if os.path.exists(f"/proc/{pid}/task/{call.thread}"):
        return True
    with contextlib.suppress(psutil.Error):
        return pid in (parent.pid for parent in psutil.Process(call.thread).parents())
    return False
