"""The faults that strike at a call on a file or a request to S3."""

import errno
import signal
from collections.abc import Iterator
from pathlib import Path

from unscathed.core import clock
from unscathed.core.faults.fault import Fault
from unscathed.execution.guarding.calls import Call
from unscathed.execution.guarding.preemption import signal_rest_of_group
from unscathed.execution.guarding.seccomp import GO_ON, Deciding, Reply
from unscathed.execution.guarding.storage.file_log import Change
from unscathed.execution.guarding.storage.hiding import HiddenFile
from unscathed.execution.guarding.storage.injector import StorageInjector, Write, send
from unscathed.execution.guarding.storage.processes import JobProcess
from unscathed.execution.guarding.storage.s3_requests import refusal_of

# Both end, so that a job which goes on trying gets through.
_OUTAGE_S, _LATE_S = 15.0, 3.0
# For how long a write is held if nothing can overtake it.
_BRIEF_S = 0.2


class Signal(StorageInjector):
    """A signal just before a change. A loss of power is a kill until the job is dead."""

    def before_change(self, process: JobProcess, change: Change) -> Deciding:
        if not self.is_due(process, change):
            return GO_ON
        self.fire(process)
        kind = self.fault.traits
        if kind.signal is None or kind.signal == signal.SIGKILL:
            yield from self.kill(process, change)
        elif kind.is_graceful:
            signal_rest_of_group(process.pid, kind.signal)
            send(kind.signal, process)
        else:
            send(kind.signal, process, change)
            while True:
                yield
        return GO_ON


class EndOfGrace(StorageInjector):
    """Tears a write of the save with which a job answers a signal or an error."""

    _target: Change | None = None
    _begun = 0

    def before_change(self, process: JobProcess, change: Change) -> Deciding:
        if self.has_fired and change.op == "write" and process.rank == self.fault.rank:
            if self._begun == (self.fault.writes or 0):
                self._target = change
            self._begun += 1
        if change is self._target and change.is_object:
            yield from self.kill(process, change)
        return GO_ON

    def before_write(self, process: JobProcess, change: Change, write: Write) -> Deciding:
        if change is self._target:
            write.keep_only(write.size // 2)
            yield from self.kill(process, change)
        return GO_ON


class CutWrite(StorageInjector):
    """A write that ends part-way, with the writer's death."""

    error = 0
    _target: Change | None = None

    def before_change(self, process: JobProcess, change: Change) -> Deciding:
        if self.is_due(process, change):
            self._target = change
        yield from ()
        return GO_ON

    def cuts(self, process: JobProcess, change: Change) -> bool:
        return change is self._target and not self.victim

    def before_write(self, process: JobProcess, change: Change, write: Write) -> Deciding:
        room = max((self.fault.size or 0) - change.size, 0)
        if write.size <= room or not self.cuts(process, change):
            return GO_ON
        write.keep_only(room)
        if not self.has_fired:
            self.fire(process)
        if not (self.error and write.can_fail):
            yield from self.kill(process, change)
        return Reply(self.error)


class FullDisk(CutWrite):
    """From then on, each file fails at that size. A small one, such as a tracker, still fits."""

    error = errno.ENOSPC

    def before_write(self, process: JobProcess, change: Change, write: Write) -> Deciding:
        """As on a real disk, the call that fills it only returns a short count."""
        room = (self.fault.size or 0) - change.size
        reply = yield from super().before_write(process, change, write)
        return Reply(value=room) if reply.error and room > 0 else reply

    def cuts(self, process: JobProcess, change: Change) -> bool:
        is_shared = self.fault.reaches_all_ranks and self.has_fired
        return change is self._target or process is self.victim or is_shared


class IoError(CutWrite):
    """One call fails, and a second try succeeds. S3 fails for longer, since its clients retry."""

    error = errno.EIO
    _began = 0.0

    def before_change(self, process: JobProcess, change: Change) -> Deciding:
        yield from super().before_change(process, change)
        if not (target := self._target):
            return GO_ON
        if change is target and (change.is_object or change.op not in ("write", "append")):
            self.fire(process)
            self._began = clock.now()
            if not change.is_object:
                return Reply(self.error)
        is_again = process is self.victim and (change.op, change.path) == (target.op, target.path)
        if change.is_object and is_again and clock.now() < self._began + _OUTAGE_S:
            how = "timeout" if self.fault.timeout else "unavailable"
            Path(refusal_of(self.config.shared, change.path)).write_text(how)
            if change.op != "read":
                process.files.fail(change)
        return GO_ON


class SlowWrite(StorageInjector):
    """Holds one write while training goes on, and kills before a later save can mend the harm."""

    _writes_left: int | None = None

    def before_change(self, process: JobProcess, change: Change) -> Deciding:
        if self.is_due(process, change):
            self.fire(process)
            yield from self._hold(process)
            if self.fault.cut:
                yield from self.kill(process, change)
            self._writes_left = (self.fault.writes or 1) - (change.op == "write")
        elif process is self.victim and change.op == "write" and self._writes_left is not None:
            if not self._writes_left:
                yield from self.kill(process, change)
            self._writes_left -= 1
        return GO_ON

    def after_update(self, process: JobProcess) -> Iterator[None]:
        if self._writes_left is not None:
            yield from super().after_update(process)

    before_exit = after_update

    def _hold(self, process: JobProcess) -> Iterator[None]:
        began, enough = clock.now(), process.updates + (self.fault.steps or 1)
        patience_s = self.config.patience_s if self.fault.steps else _BRIEF_S
        while process.updates < enough:
            if clock.now() - max(began, process.last_update) > patience_s:
                return
            yield


class LateFile(StorageInjector):
    _hidden: HiddenFile | None = None
    _until = float("inf")

    def before_lookup(self, process: JobProcess, call: Call, path: str) -> Reply:
        if (process.cell, process.rank) != (self.fault.cell, self.fault.rank):
            return GO_ON
        self._hidden = self._hidden or HiddenFile(f"{self.config.out}/{self.fault.path}")
        is_hidden = not process.updates and clock.now() < self._until
        reply = self._hidden.answer(call, path, is_hidden=is_hidden)
        if reply != GO_ON and not self.has_fired:
            self.fire(process)
            self._until = clock.now() + _LATE_S
        return reply


_BY_KIND: dict[str, type[StorageInjector]] = {
    "torn_write": CutWrite,
    "disk_full": FullDisk,
    "io_error": IoError,
    "slow_write": SlowWrite,
    "late_file": LateFile,
}


def injector_of(fault: Fault) -> type[StorageInjector]:
    return _BY_KIND.get(fault.kind, EndOfGrace if fault.cut else Signal)
