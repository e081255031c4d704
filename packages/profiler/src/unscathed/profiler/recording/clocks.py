"""Clocks are read on the hot path, and their readings are made sense of later."""

import contextlib
import os
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# From this share of a step spent waiting for a core, the wait is measured at every mark.
_CONTENDED_SHARE = 0.01
_QUIET_STEPS = 16


class Times(NamedTuple):
    """Seconds at each reading. `own` stands still while the thread waits for a core."""

    wall: Sequence[float]
    own: Sequence[float]


class WallClock:
    read: Callable[[], Any] = time.perf_counter

    def resolve(self, readings: list[float]) -> Times:
        return Times(readings, readings)


class RunQueue:
    """Linux's count of the time that the calling thread has waited for a core."""

    def __init__(self) -> None:
        self._file = -1
        with contextlib.suppress(OSError):
            self._file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
            weakref.finalize(self, os.close, self._file).atexit = False
        self.read: Callable[[], Any] = self._read
        self._last = self._read()
        self._quiet_steps = 0

    def _read(self) -> tuple[bytes, float]:
        try:
            return os.pread(self._file, 80, 0), time.perf_counter()
        except OSError:
            return b"", time.perf_counter()

    def resolve(self, readings: list[tuple[bytes, float]]) -> Times:
        wall = [now for _, now in readings]
        if not all(text for text, _ in readings):
            return Times(wall, wall)
        return Times(wall, [now - int(text.split()[1]) / 1e9 for text, now in readings])

    def is_contended(self) -> bool:
        """Whether the thread has lately waited for a core. It is costly, so call it once a step."""
        before, self._last = self._last, self._read()
        wall, own = self.resolve([before, self._last])
        is_quiet = own[1] - own[0] >= (wall[1] - wall[0]) * (1 - _CONTENDED_SHARE)
        self._quiet_steps = self._quiet_steps + 1 if is_quiet else 0
        return self._quiet_steps < _QUIET_STEPS and bool(self._last[0])


class CudaClock:
    """Times the job's stream with CUDA events, which are reused and never waited for."""

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        # Between two streams, time would not run in order.
        self._stream = cuda.current_stream()
        self._pool: list[Any] = []
        self.read: Callable[[], Any] = self._read

    def _read(self) -> Any:
        try:
            # It would become part of the graph.
            if self._cuda.is_current_stream_capturing():
                return None
            event = self._pool.pop() if self._pool else self._cuda.Event(enable_timing=True)
            event.record(self._stream)
            return event
        except Exception:
            return None

    def resolve(self, readings: list[Any]) -> Times | None:
        """The seconds at each reading, or None until the GPU has reached all the events."""
        events = [event for event in readings if event is not None]
        if not all(event.query() for event in reversed(events)):
            return None
        seconds, now = [], 0.0
        for event in readings:
            now = now if event is None else events[0].elapsed_time(event) / 1000
            seconds.append(now)
        self._pool += events
        return Times(seconds, seconds)


Clock = WallClock | RunQueue | CudaClock
