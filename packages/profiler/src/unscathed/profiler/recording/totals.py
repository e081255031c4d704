"""One step's marks, added up. Time belongs to the innermost timer that is running."""

import struct
import time
from binascii import b2a_base64
from collections.abc import Sequence
from operator import sub

from unscathed.profiler.recording.clocks import Times
from unscathed.profiler.stages import GROUP_PREFIX, MOST_TIMERS, QUEUED, Record

_DEEPEST = 256


class StepTotals:
    def __init__(self, step: int) -> None:
        self.step = step
        self.tokens = self.squares = 0
        self.is_lost = False
        self.marks_dropped = 0
        self._start = time.time()
        self._seconds = [0.0] * (2 * MOST_TIMERS)
        self._wall = self._queued = 0.0
        self._running = [0]
        self._timeline: Record = {}

    def add(self, marks: list[int], times: Times) -> None:
        """Add a batch of marks, of which the first and the last are ticks."""
        laps = _laps(times.wall)
        self._charge(marks[1:-1], laps if times.own is times.wall else _laps(times.own))
        wall = times.wall[-1] - times.wall[0]
        self._wall += wall
        self._queued += wall - (times.own[-1] - times.own[0])
        if self._timeline:
            self.marks_dropped += len(marks) - 2
        else:
            packed = struct.pack(f"<{len(laps)}f", *laps)
            self._timeline = {"marks": _text(bytes(marks[1:])), "laps": _text(packed)}

    def _charge(self, marks: list[int], laps: list[float]) -> None:
        """Add each lap to the innermost running timer, which is known by its starting mark."""
        seconds, outer = self._seconds, self._running
        current = outer.pop()
        for mark, lap in zip(marks, laps, strict=False):
            seconds[current] += lap
            if mark == current + 1:
                current = outer.pop()
            elif not mark & 1:
                outer.append(current)
                current = mark
            elif mark - 1 in outer:
                # An exception has skipped the stops of the timers within it.
                while outer.pop() != mark - 1:
                    pass
                current = outer.pop()
        seconds[current] += laps[-1]
        outer.append(current)
        del outer[1:-_DEEPEST]

    def fields(self, names: list[str]) -> Record:
        stages, groups = {}, {}
        for name, seconds in zip(names, self._seconds[: 2 * len(names) : 2], strict=False):
            if seconds > 0 and name.startswith(GROUP_PREFIX):
                groups[name[len(GROUP_PREFIX) :]] = _rounded(seconds)
            elif seconds > 0:
                stages[name] = _rounded(seconds)
        if self._queued > 0:
            stages[QUEUED] = _rounded(self._queued)
        return {
            "step": self.step,
            "start": self._start,
            "seconds": _rounded(max(self._wall, 0)),
            "tokens": self.tokens,
            "squares": self.squares,
            "stages": stages,
            "groups": groups,
            "timeline": {"names": names.copy(), **self._timeline},
        }


def _laps(times: Sequence[float]) -> list[float]:
    return list(map(sub, times[1:], times))


def _rounded(seconds: float) -> float:
    # Several times as fast as round() with digits.
    return int(seconds * 1e7 + 0.5) / 1e7


def _text(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()
