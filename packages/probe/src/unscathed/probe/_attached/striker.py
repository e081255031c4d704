"""Striking at a point of a step. The guard strikes the faults that come at a file.

A process waits for the first fault that had not yet fired when it began.
"""

import contextlib
import os
import signal
import threading
import time
from typing import Any

from unscathed.core.faults.fault import Fault
from unscathed.core.marks import (
    ANNOUNCING,
    CAN_REACT,
    FIRED,
    IS_CUT_OFF,
    PREEMPTED,
    REACHED_END,
    RESTARTED,
    SIGNALLED,
    STRUCK,
    TRAINED,
    VICTIM_NODE,
    await_marks,
    faults_fired,
    is_marked,
    link,
    mark,
    mark_fired,
)
from unscathed.core.probe_variables import this_node
from unscathed.faults.injectors import INJECTORS, Injector
from unscathed.probe._attached.healing import Pacer
from unscathed.probe._attached.process_log import ProcessLog

_UPDATED = "updated-{}-{}-{}"
_LONGEST_LAG_S, _LONGEST_ERRAND_S = 10.0, 120.0


class Striker:
    def __init__(self, log: ProcessLog) -> None:
        self._log, self._config, self._shared = log, log.config, log.config.shared
        self._index = log.generation
        self._fault = next(iter(log.config.faults[self._index :]), None)
        self._injector: Injector | None = None
        self._has_raised = False
        self._pacer = Pacer(log)
        last = log.generation - 1
        if not log.trainer and is_marked(self._shared, STRUCK.format(last, log.program)):
            mark(self._shared, RESTARTED.format(last))

    def reach(self, point: str, named: bool = False) -> None:
        for number, fault in enumerate(self._config.crash_points):
            if self._is_due(fault, point, named) and fault.rank == self._log.rank:
                self._await_saves(fault)
                self._log.tell("crash", number)
        if not (awaited := self._fault):
            return
        has_fired = is_marked(self._shared, FIRED.format(self._index))
        if self._is_due(awaited, point, named):
            is_victim = awaited.rank == self._log.rank and not has_fired
            if is_victim or (awaited.traits.is_graceful and awaited.reaches_all_ranks):
                self._strike(awaited)
        elif has_fired and self._gets_the_signal_late(awaited, point):
            self._fault = None
            self._inject(awaited)

    def state_is_read(self) -> None:
        """While another replica has yet to join, that is taken for the donor's part in its heal."""
        log, index = self._log, faults_fired(self._shared)
        for fault in self._config.faults[index : index + 1] if log.updates else ():
            is_ours = (fault.point, fault.cell, fault.rank) == ("heal_send", log.cell, log.rank)
            if is_ours and is_marked(self._shared, RESTARTED.format(index - 1)):
                self._index = index
                self._strike(fault)

    def step_starts(self) -> None:
        log = self._log
        if log.generation and not log.updates and not log.trainer:
            mark(self._shared, RESTARTED.format(log.generation - 1))
        self.reach("step_start")

    def update_made(self) -> None:
        time.sleep(self._config.pause_s)
        if self._log.updates == 1:
            mark(self._shared, TRAINED.format(self._log.generation))
        if self._log.updates == self._config.updates:
            mark(self._shared, REACHED_END)
        if self._config.heals_live:
            self._pacer.let_others_join()
        elif self._log.may_resize:
            self._await_other_ranks()
        self.reach("optimizer_step")

    def change_output(self, output: Any) -> Any:
        return self._injector.change_output(output) if self._injector else output

    def announce(self, file: object) -> None:
        """`torch.save` opens its file with the GIL held, where a slow write would stop training."""
        if self._fault and self._fault.traits.only_delays and isinstance(file, str | os.PathLike):
            with contextlib.suppress(OSError):
                os.close(os.open(file, ANNOUNCING))

    def take_raised(self) -> bool:
        """Whether a fault has raised an error since this was last asked."""
        has_raised, self._has_raised = self._has_raised, False
        return has_raised

    def _is_due(self, fault: Fault, point: str, named: bool) -> bool:
        here = point, named, self._log.updates, self._log.cell
        return (fault.point, fault.named, fault.updates, fault.cell) == here

    def _gets_the_signal_late(self, fault: Fault, point: str) -> bool:
        """A request to stop that one rank has got first reaches the others an update later."""
        log = self._log
        is_other = (fault.cell, fault.rank) != (log.cell, log.rank) and fault.cell == log.cell
        is_later = log.updates > (fault.updates or 0)
        is_there = point == ("optimizer_step" if fault.op else fault.point)
        return fault.traits.is_graceful and is_other and is_later and is_there

    def _await_saves(self, fault: Fault) -> None:
        if fault.waits:
            self._log.tell("quiet")

    def _strike(self, fault: Fault) -> None:
        self._fault = None
        self._await_saves(fault)
        if fault.traits.corrupts:
            # It has fired only once its injector has found something to corrupt.
            self._injector = INJECTORS[fault.kind](lambda fault, what: self._record_fired())
            self._injector.strike(fault)
            return
        self._record_fired()
        if fault.stops_the_job:
            self._log.tell("stop")
        index = self._index
        if fault.traits.victim == "node":
            link(self._shared, VICTIM_NODE.format(index), this_node())
        if fault.traits.cuts_off:
            await_marks(self._shared, [IS_CUT_OFF.format(index)], _LONGEST_ERRAND_S)
        if self._comes_from_the_scheduler(fault):
            mark(self._shared, PREEMPTED.format(index))
            await_marks(self._shared, [SIGNALLED.format(index, this_node())], _LONGEST_ERRAND_S)
        else:
            self._inject(fault)

    def _comes_from_the_scheduler(self, fault: Fault) -> bool:
        """It can only signal all of the job's processes at once."""
        is_for_all = fault.reaches_all_ranks and self._config.signals_the_group
        return self._config.has_scheduler and fault.traits.signal == signal.SIGTERM and is_for_all

    def _record_fired(self) -> None:
        log, is_handled = self._log, callable(signal.getsignal(signal.SIGTERM))
        log.record("fired", index=self._index, handles_sigterm=is_handled)
        if threading.active_count() > 1 or signal.getitimer(signal.ITIMER_REAL)[0]:
            mark(self._shared, CAN_REACT.format(self._index))
        mark_fired(self._shared, self._index, log.program, log.pid)

    def _inject(self, fault: Fault) -> None:
        self._has_raised = fault.traits.is_catchable and not fault.traits.is_graceful
        try:
            if fault.traits.is_graceful and self._config.signals_the_group:
                self._log.tell("signal", int(fault.traits.signal or 0))
            elif fault.traits.signal == signal.SIGKILL and self._log.trainer:
                os.kill(self._log.trainer.pid, signal.SIGKILL)
        finally:
            # Also if the death of a worker has raised an error here.
            INJECTORS[fault.kind](lambda fault, what: None).strike(fault)

    def _await_other_ranks(self) -> None:
        """Before a fault, so that the record has every shard of the state that was saved."""
        log, faults = self._log, filter(None, [self._fault, *self._config.crash_points])
        due = [fault for fault in faults if self._is_due(fault, "optimizer_step", named=False)]
        names = [_UPDATED.format(log.generation, log.updates, r) for r in range(log.world or 1)]
        if due and log.rank < len(names):
            mark(self._shared, names[log.rank])
        if any(fault.rank == log.rank for fault in due):
            await_marks(self._shared, names, _LONGEST_LAG_S)
