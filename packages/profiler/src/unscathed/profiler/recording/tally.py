"""One step's marks, added up. Time belongs to the innermost timer that is running."""

import time
from array import array
from binascii import b2a_base64
from collections.abc import Sequence
from itertools import repeat
from operator import sub

from unscathed.profiler.recording.clocks import Times
from unscathed.profiler.stages import GROUP_PREFIX, MOST_TIMERS, QUEUED, Record

_DEEPEST = 256


class Tally:
    def __init__(self, step: int) -> None:
        self.step = step
        self.tokens = self.squares = 0
        self.is_lost = False
        self.marks_dropped = 0
        self._start = time.time()
        self._seconds = [0.0] * MOST_TIMERS
        self._wall = self._queued = 0.0
        self._running = [0]
        self._timeline: Record = {}

    def add(self, marks: list[int], times: Times) -> None:
        self._charge(marks, times.own)
        wall = times.wall[-1] - times.wall[0]
        self._wall += wall
        self._queued += wall - (times.own[-1] - times.own[0])
        if self._timeline:
            self.marks_dropped += len(marks) - 2
        else:
            offsets = array("f", list(map(sub, times.wall, repeat(times.wall[0]))))
            self._timeline = {"marks": _text(bytes(marks)), "times": _text(offsets.tobytes())}

    def _charge(self, marks: list[int], own: Sequence[float]) -> None:
        seconds, outer, since = self._seconds, self._running, own[0]
        current = outer.pop()
        for mark, now in zip(marks, own, strict=True):
            # A collection can come between a reading and its mark.
            if now > since:
                seconds[current] += now - since
                since = now
            if not mark & 1:
                if mark:
                    outer.append(current)
                    current = mark >> 1
            elif (stopped := mark >> 1) == current:
                current = outer.pop()
            elif stopped in outer:
                # An exception has skipped the stops of the timers within it.
                while outer.pop() != stopped:
                    pass
                current = outer.pop()
        outer.append(current)
        del outer[1:-_DEEPEST]

    def fields(self, names: list[str]) -> Record:
        stages, groups = {}, {}
        for name, seconds in zip(names, self._seconds, strict=False):
            if seconds and name.startswith(GROUP_PREFIX):
                groups[name[len(GROUP_PREFIX) :]] = _rounded(seconds)
            elif seconds:
                stages[name] = _rounded(seconds)
        if self._queued > 0:
            stages[QUEUED] = _rounded(self._queued)
        return {
            "step": self.step,
            "start": self._start,
            "seconds": _rounded(self._wall),
            "tokens": self.tokens,
            "squares": self.squares,
            "stages": stages,
            "groups": groups,
            "timeline": {"names": names.copy(), **self._timeline},
        }


def _rounded(seconds: float) -> float:
    # Several times as fast as round() with digits.
    return int(seconds * 1e7 + 0.5) / 1e7


def _text(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()
