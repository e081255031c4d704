"""Keeps the timers of one process, and hands over a record once a step's marks can be read."""

import gc
import sys
from collections import deque
from collections.abc import Callable
from threading import get_ident
from typing import Any, NamedTuple

from unscathed.profiler.failures import Failures, never_raises
from unscathed.profiler.protocol import NO_TIMER, Timer
from unscathed.profiler.recording.clocks import Clock, CudaClock, RunQueue, WallClock
from unscathed.profiler.recording.timers import MARKS_HELD, MarkingTimer
from unscathed.profiler.recording.totals import StepTotals
from unscathed.profiler.stages import GC, MOST_TIMERS, OTHER, TICK, Record

# A GPU that is this many batches of marks behind costs the steps that follow.
BATCHES_HELD = 64
_ROOM_FOR_COLLECTIONS = 64


class _Batch(NamedTuple):
    totals: StepTotals
    clock: Clock
    log: list[Any]
    ends_step: bool


class Recorder:
    def __init__(self, emit: Callable[[Record], None], failures: Failures) -> None:
        self.failures = failures
        self.thread = get_ident()
        self.totals: StepTotals | None = None
        self._emit = emit
        self._log: list[Any] = []
        self._names = [OTHER, GC]
        self._timers: dict[str, MarkingTimer] = {}
        self._unread: deque[_Batch] = deque()
        self._run_queue = RunQueue()
        self._clock: Clock = WallClock()
        self._is_collecting = False
        gc.callbacks.append(self._on_collection)

    def timer(self, name: str) -> Timer:
        if name not in self._timers:
            if name not in self._names:
                if len(self._names) == MOST_TIMERS:
                    self.failures.counts["marks"] += 2
                    return NO_TIMER
                self._names.append(name)
            if not (number := self._names.index(name)):
                return NO_TIMER
            self._timers[name] = MarkingTimer(number, self._log, self._clock.read, self._spill)
        return self._timers[name]

    def begin_step(self, step: int) -> None:
        self.end_step()
        if self.thread != get_ident():
            self.thread, self._run_queue = get_ident(), RunQueue()
        if (clock := self._choose_clock()) is not self._clock:
            self._clock = clock
            for timer in self._timers.values():
                timer.read = clock.read
        self.totals = StepTotals(step)
        self._log[:] = (TICK, clock.read())

    def end_step(self) -> None:
        self._hand_over(ends_step=True)
        self.totals = None

    def close(self) -> None:
        gc.callbacks.remove(self._on_collection)
        self.end_step()
        self.failures.lose_steps(sum(batch.ends_step for batch in self._unread))

    def _choose_clock(self) -> Clock:
        if isinstance(self._clock, CudaClock):
            return self._clock
        cuda: Any = sys.modules.get("torch.cuda")
        if cuda and cuda.is_initialized():
            return CudaClock(cuda)
        if self._run_queue.is_contended():
            return self._run_queue
        return self._clock if isinstance(self._clock, WallClock) else WallClock()

    def _spill(self) -> None:
        self._hand_over(ends_step=False)
        self._log[:] = (TICK, self._clock.read())

    @never_raises
    def _hand_over(self, *, ends_step: bool) -> None:
        if (totals := self.totals) is None:
            return
        log = [*self._log, TICK, self._clock.read()]
        self._read_batches()
        if len(self._unread) < BATCHES_HELD and not totals.is_lost:
            self._unread.append(_Batch(totals, self._clock, log, ends_step))
            self._read_batches()
        else:
            totals.is_lost = True
            self.failures.lose_steps(int(ends_step))

    def _read_batches(self) -> None:
        while self._unread:
            totals, clock, log, ends_step = self._unread[0]
            try:
                if (times := clock.resolve(log[1::2])) is None:
                    return
                totals.add(log[::2], times)
                if ends_step and not totals.is_lost:
                    self.failures.counts["marks"] += totals.marks_dropped
                    self._emit(totals.fields(self._names))
            except Exception as error:
                totals.is_lost = True
                self.failures.note(error)
            self.failures.lose_steps(int(ends_step and totals.is_lost))
            self._unread.popleft()

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        # The youngest generation is collected all the time, in microseconds.
        if not info["generation"] or get_ident() != self.thread:
            return
        if phase == "start":
            self._is_collecting = len(self._log) < 2 * (MARKS_HELD + _ROOM_FOR_COLLECTIONS)
        if self._is_collecting:
            self._log += (2 * self._names.index(GC) + (phase == "stop"), self._clock.read())
