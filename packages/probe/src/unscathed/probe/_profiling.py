"""A profiler whose stages the fault `slow` can stretch."""

from typing import Any

from unscathed.faults.injectors import Slowdown
from unscathed.profiler.protocol import Timer
from unscathed.profiler.recording import Profiler


class _SlowedTimer:
    def __init__(self, timer: Timer, stage: str, slowdown: Slowdown) -> None:
        self._timer, self._stage, self._slowdown = timer, stage, slowdown

    def __enter__(self) -> None:
        self._timer.__enter__()
        self._slowdown.enter_stage(self._stage)

    def __exit__(self, kind: object, error: object, trace: object, /) -> None:
        self._slowdown.leave_stage(self._stage)
        self._timer.__exit__(kind, error, trace)


class SlowableProfiler(Profiler):
    """The extra time is spent before a stage's timer stops, as that of real work would be."""

    def __init__(self, slowdown: Slowdown | None, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._slowdown = slowdown

    def _wrapped(self, name: str, timer: Timer) -> Timer:
        return _SlowedTimer(timer, name, self._slowdown) if self._slowdown else timer
