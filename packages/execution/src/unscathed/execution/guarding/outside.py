"""What the guard does before a call that touches a file outside {out}, so that it can be undone."""

import errno
import os
from collections.abc import Iterator
from typing import Any

from unscathed.core.marks import FIRED, HAS_OPTIMIZER, RESTARTED, TRAINED, faults_fired
from unscathed.core.probe_config import ProbeConfig
from unscathed.core.probe_variables import MACHINE_VARIABLE
from unscathed.execution.guarding.caches import is_bytecode
from unscathed.execution.guarding.calls import Call
from unscathed.execution.guarding.originals import look_at
from unscathed.execution.guarding.settings import RunSettings
from unscathed.execution.guarding.undo_log import UndoLog

_CREATING = ("mkdir", "link", "mknod")
_IN_PLACE = ("open", "truncate", "chmod")


class OutsideGuard:
    def __init__(self, config: ProbeConfig, settings: RunSettings) -> None:
        self.log = UndoLog(config.shared)
        # The harness must not undo, on its own disks, what was done to another machine's.
        machine = os.environ.get(MACHINE_VARIABLE)
        self.logs = [self.log, *([UndoLog(config.shared, machine)] if machine else [])]
        self._shared, self._out = config.shared, f"{config.out}/"
        self._unguarded = (self._out, *(f"{folder}/" for folder in settings.unguarded))
        self._forgets_saves = settings.forgets_saves

    def before(self, call: Call, paths: list[str]) -> int:
        """The errno with which the call is to fail, since it could not be undone, or 0."""
        try:
            if call.only_reads:
                self._before_read(paths[0])
            elif call.op in ("write", "map", "clone"):
                return self._before_write(call, paths[0])
            elif call.op in (*_CREATING, *_IN_PLACE, "rename", "remove"):
                self._before_change(call, paths)
        except OSError as error:
            is_alive = os.path.exists(f"/proc/{call.thread}/cwd")
            if is_alive and (found := look_at(paths[0])) and found.size:
                message = f"no copy of {paths[0]} could be kept: {error.strerror}"
                self.log.note("error", message=message)
                return error.errno or errno.EIO
        return 0

    def _log_of(self, path: str) -> UndoLog:
        if len(self.logs) == 1:
            return self.log
        while not os.path.exists(path := os.path.dirname(path)):
            pass
        return self.logs[os.stat(path).st_dev != os.stat(self._shared).st_dev]

    def _is_outside(self, path: str) -> bool:
        is_file = path.startswith("/dev/shm/") or not path.startswith(("/dev/", "/proc/", "/sys/"))
        is_unguarded = f"{path}/".startswith(self._unguarded) or is_bytecode(path)
        return path.startswith("/") and is_file and not is_unguarded

    def _names_outside(self, path: str) -> list[str]:
        """Those under which the user has this file. The job may have linked it into {out}."""
        is_outside = self._is_outside(path)
        linked = self.log.linked_with(path) if is_outside or path.startswith(self._out) else None
        return [path] * is_outside + ([linked] if linked else [])

    def _before_read(self, path: str) -> None:
        if self._is_outside(path):
            self._log_of(path).before_read(path)

    def _before_write(self, call: Call, path: str) -> int:
        if call.op == "clone":
            # A clone fills a file with no write. `cp` copies it instead if the disk cannot clone.
            return errno.EOPNOTSUPP
        for name in self._names_outside(path):
            self._log_of(name).before_write(name, **_extent(call))
        return 0

    def _before_change(self, call: Call, paths: list[str]) -> None:
        if os.path.dirname(paths[-1]) == self._shared:
            self._before_mark(os.path.basename(paths[-1]))
            return
        if call.op == "open" and call.flags & os.O_RDWR and not call.flags & os.O_TRUNC:
            self._before_read(paths[0])
        for path, facts in _changes(call, paths):
            is_in_place = call.op in _IN_PLACE
            names = self._names_outside(path) if is_in_place else filter(self._is_outside, [path])
            for name in names:
                self._log_of(name).before_change(name, **facts)
        is_hard_link = call.op == "link" and len(paths) > 1
        if is_hard_link and self._is_outside(paths[0]) and (source := look_at(paths[0])):
            self.log.note("linked", path=paths[0], inode=source.inode)

    def _before_mark(self, name: str) -> None:
        """The probe's marks are files, so we see each at the very moment that it stands for."""
        faults = faults_fired(self._shared)
        for log in self.logs:
            if name == FIRED.format(faults):
                log.note_half_written()
            elif name == RESTARTED.format(faults - 1):
                log.before_restart(faults, self._forgets_saves)
            elif name == TRAINED.format(faults):
                log.note("trained")
            elif name == HAS_OPTIMIZER:
                log.note("optimizer")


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
    elif call.op in _CREATING and not os.path.lexists(path):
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
