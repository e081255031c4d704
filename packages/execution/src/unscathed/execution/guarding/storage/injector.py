"""What an injector in the guard is, and what all of them share."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator
from typing import NamedTuple

from unscathed.core.faults.fault import Fault
from unscathed.core.marks import FIRED, KILLING, STOP_JOB, is_marked, mark, mark_fired
from unscathed.core.probe_config import ProbeConfig
from unscathed.execution.guarding.calls import Call
from unscathed.execution.guarding.seccomp import GO_ON, Deciding, Reply
from unscathed.execution.guarding.storage.file_log import Change
from unscathed.execution.guarding.storage.processes import JobProcess
from unscathed.execution.guarding.undo_log import UndoLog


class Write(NamedTuple):
    """Bytes that a change is about to add."""

    size: int
    # Has the file get only so many of them.
    keep_only: Callable[[int], None]
    # A write to a mapping cannot return an error. The kernel kills the process instead.
    can_fail: bool = True
    appends: bool = False


class StorageInjector:
    """Makes a fault happen at a call on a file. By itself it does nothing.

    Each guard makes one for each fault. It hears only of the processes that wait for that fault.
    """

    def __init__(self, fault: Fault, index: int, config: ProbeConfig, outside: UndoLog) -> None:
        self.fault, self.index, self.config = fault, index, config
        self._outside = outside
        self.victim: JobProcess | None = None

    def before_change(self, process: JobProcess, change: Change) -> Deciding:
        """That may be a read."""
        yield from ()
        return GO_ON

    def before_write(self, process: JobProcess, change: Change, write: Write) -> Deciding:
        yield from ()
        return GO_ON

    def before_lookup(self, process: JobProcess, call: Call, path: str) -> Reply:
        return GO_ON

    def after_update(self, process: JobProcess) -> Iterator[None]:
        """A job that has outlived a fault in storage is killed, to see what it has left."""
        if process is self.victim and self.fault.traits.stops_nothing:
            if process.files.has_helpers:
                yield from process.files.await_quiet()
            yield from self.kill(process)

    def before_exit(self, process: JobProcess) -> Iterator[None]:
        yield from ()

    @property
    def has_fired(self) -> bool:
        return is_marked(self.config.shared, FIRED.format(self.index))

    def is_due(self, process: JobProcess, change: Change) -> bool:
        return is_aimed_at(self.fault, process, change) and not self.has_fired

    def fire(self, process: JobProcess) -> None:
        self.victim = process
        process.record("fired", index=self.index)
        self._outside.note_half_written()
        mark_fired(self.config.shared, self.index, process.program, process.pid)

    def kill(self, process: JobProcess, change: Change | None = None) -> Iterator[None]:
        """With the helper that makes `change`. The call that waits is never answered."""
        self._outside.note_half_written()
        mark(self.config.shared, KILLING.format(self.index))
        # What does not train may be a shell or an uploader, whose death alone would end nothing.
        if self.fault.stops_the_job or not (process.updates or process.generation):
            mark(self.config.shared, STOP_JOB.format(self.index))
        else:
            send(signal.SIGKILL, process, change)
        while True:
            yield


def is_aimed_at(fault: Fault, process: JobProcess, change: Change) -> bool:
    moment = change.op, change.updates, change.nth, process.cell, process.rank
    is_there = (fault.op, fault.updates, fault.nth, fault.cell, fault.rank) == moment
    return is_there and (change.op != "append" or change.name == fault.path)


def send(number: int, process: JobProcess, change: Change | None = None) -> None:
    # This reaper stands for the programs that have no log of their own.
    for pid in dict.fromkeys([process.pid, *([change.pid] if change else [])]):
        if pid != os.getpid():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
