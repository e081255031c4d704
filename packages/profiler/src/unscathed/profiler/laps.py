"""Where the time of a step goes."""

import time
from collections.abc import Callable


class LapTimer:
    """Charges time to the stage entered last. It never holds more than a number a stage."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._stage: str | None = None
        self._since = 0.0
        self._seconds: dict[str, float] = {}

    def enter(self, stage: str) -> None:
        now = self._clock()
        if self._stage is not None:
            self._seconds[self._stage] = self._seconds.get(self._stage, 0.0) + now - self._since
        self._stage, self._since = stage, now

    def drain(self) -> dict[str, float]:
        """Seconds per stage, for the laps finished since the last call."""
        seconds, self._seconds = self._seconds, {}
        return seconds
