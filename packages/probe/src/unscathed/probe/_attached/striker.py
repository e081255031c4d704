"""Striking at the planned moment. A process waits for the first fault that had not yet fired."""

import json
import os
import signal
import sys
import time
import zlib

from unscathed.core.faults.fault import Fault
from unscathed.core.marks import (
    CUT,
    FIRED,
    KILLING,
    PREEMPTING,
    REACHED_END,
    RESTARTED,
    TRAINED,
    WENT_ON,
    faults_fired,
    is_marked,
    mark,
)
from unscathed.faults.injectors import INJECTORS
from unscathed.probe._attached.file_record import FileRecord
from unscathed.probe._attached.process_log import ProcessLog

_STRUCK, _JOINED = "struck-{}-{}", "joined-{}-{}"
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.125, 8.0


class Striker:
    def __init__(self, log: ProcessLog, files: FileRecord) -> None:
        self._log, self._files = log, files
        self._config, self._shared = log.config, log.config.shared
        self._fault = next(iter(log.config.faults[log.generation :]), None)
        self._has_cut_writes = False
        self._pause_s = _FIRST_PAUSE_S
        # Processes with one command line are one program, started again.
        self._program = zlib.crc32(repr((log.cell, sys.orig_argv[1:])).encode())
        last = log.generation - 1
        if not log.trainer and is_marked(self._shared, _STRUCK.format(last, self._program)):
            mark(self._shared, RESTARTED.format(last))

    def awaits(self, point: str, named: bool = False) -> bool:
        return self._fault is not None and (self._fault.point, self._fault.named) == (point, named)

    def reach(self, point: str, named: bool = False) -> None:
        if self.awaits(point, named):
            self._strike_if_due(self._log.updates)

    def reach_file(self, op: str, updates: int | None, nth: int) -> None:
        if self._fault and (self._fault.op, self._fault.nth) == (op, nth):
            self._strike_if_due(updates)

    def step_starts(self) -> None:
        log = self._log
        if log.generation and not log.updates and not log.trainer:
            mark(self._shared, RESTARTED.format(log.generation - 1))
        self.reach("step_start")

    def update_made(self) -> None:
        time.sleep(self._config.pause_s)
        if self._log.updates == 1:
            mark(self._shared, TRAINED.format(self._log.generation))
        if self._has_cut_writes:
            # The job has outlived a failed write. What did that leave to resume from?
            mark(self._shared, KILLING)
            self._inject(Fault("kill", step=0))
        if self._log.updates == self._config.updates:
            mark(self._shared, REACHED_END)
        if self._config.heals_live:
            self._let_others_join()
        self.reach("optimizer_step")

    def _strike_if_due(self, updates: int | None) -> None:
        fault, log = self._fault, self._log
        if not fault or (fault.updates, fault.cell) != (updates, log.cell):
            return
        # A preemption reaches every rank.
        reaches_all, fired = fault.traits.is_graceful, FIRED.format(log.generation)
        if not reaches_all and (fault.rank != log.rank or is_marked(self._shared, fired)):
            return
        self._fault = None
        if fault.waits:
            self._files.await_quiet()
        is_handled = callable(signal.getsignal(signal.SIGTERM))
        log.record("fired", index=log.generation, handles_sigterm=is_handled)
        if fault.traits.strikes_a_save:
            self._have_writes_cut(fault)
        mark(self._shared, _STRUCK.format(log.generation, self._program))
        mark(self._shared, fired)
        if not fault.traits.strikes_a_save:
            self._inject(fault)

    def _inject(self, fault: Fault) -> None:
        try:
            if fault.traits.is_graceful and self._config.signals_the_group:
                mark(self._shared, PREEMPTING)
            elif fault.traits.signal == signal.SIGKILL and self._log.trainer:
                os.kill(self._log.trainer.pid, signal.SIGKILL)
        finally:
            # Also if the death of a worker has raised an error here.
            INJECTORS[fault.kind](lambda fault, what: None).strike(fault)

    def _have_writes_cut(self, fault: Fault) -> None:
        """The guard does that, from the moment that the fault is marked as fired."""
        self._has_cut_writes = True
        cut = {"pid": os.getpid(), "size": fault.size, "kills": not fault.traits.stops_nothing}
        with open(os.path.join(self._shared, CUT.format(self._log.generation)), "w") as file:
            json.dump(cut, file)

    def _let_others_join(self) -> None:
        """Slow this replica down until every other one has joined.

        A small job would otherwise end before a lost replica has even started, and nothing would
        heal. It cannot simply wait, since a replica joins only when the others begin a step.
        """
        cell = self._log.cell
        struck = [fault.cell for fault in self._config.faults[: faults_fired(self._shared)]]
        mark(self._shared, _JOINED.format(cell, struck.count(cell)))
        others = (_JOINED.format(cell, struck.count(cell)) for cell in range(self._config.cells))
        if all(is_marked(self._shared, name) for name in others):
            self._pause_s = _FIRST_PAUSE_S
        else:
            # Its first such update may be the one that the lost replica still took part in.
            if struck and self._pause_s > _FIRST_PAUSE_S:
                mark(self._shared, WENT_ON.format(len(struck) - 1))
            time.sleep(self._pause_s)
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
