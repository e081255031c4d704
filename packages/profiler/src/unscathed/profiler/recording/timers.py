"""The hot path. A timer only appends to a list; all arithmetic waits for the end of the step."""

from collections.abc import Callable
from typing import Any

MARKS_HELD = 2048
_FULL = 2 * MARKS_HELD


class MarkingTimer:
    """A timer that appends a mark and a clock's reading to `log`, which `spill` empties."""

    __slots__ = ("_log", "_spill", "_start", "_stop", "read")

    def __init__(
        self, number: int, log: list[Any], read: Callable[[], Any], spill: Callable[[], None]
    ) -> None:
        self._start, self._stop = 2 * number, 2 * number + 1
        self._log, self._spill, self.read = log, spill, read

    def __enter__(self) -> None:
        log = self._log
        if len(log) >= _FULL:
            self._spill()
        log += (self._start, self.read())

    def __exit__(self, kind: object, error: object, trace: object, /) -> None:
        log = self._log
        log += (self._stop, self.read())
