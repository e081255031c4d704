"""The fault `slow`. It stretches work by the processor's time, so that waits are spared."""

import math
import time
from dataclasses import dataclass
from typing import Any

from unscathed.core.faults.kinds import STAGES
from unscathed.faults import Fault
from unscathed.probe._afflictions import Report
from unscathed.profiler.recording import Profiler, Timer


@dataclass
class _Running:
    stage: str
    since: float
    in_inner_stages: float = 0.0


class Slowness:
    """The work is a stage that the job times, or else what lies between a point and the next."""

    def __init__(self, report: Report, *, is_planned: bool) -> None:
        self.is_planned = is_planned
        self.faults: dict[int, Fault] = {}
        self._report = report
        self._felt: set[int] = set()
        self._step = 0
        self._since_point: tuple[str, float] | None = None
        self._timed_points: set[str | None] = set()
        self._running: list[_Running] = []

    def leave_point(self) -> None:
        if self._since_point:
            (point, since), self._since_point = self._since_point, None
            if point not in self._timed_points:
                self._stretch(point, time.process_time() - since)

    def reach_point(self, point: str, step: int) -> None:
        self._step = step
        if self.faults:
            self._since_point = (point, time.process_time())

    def enter_stage(self, stage: str) -> None:
        self._timed_points.add(STAGES.get(stage))
        self._running.append(_Running(stage, time.process_time()))

    def leave_stage(self, stage: str) -> None:
        if all(running.stage != stage for running in self._running):
            return
        while (left := self._running.pop()).stage != stage:
            pass
        self._stretch(STAGES.get(stage), time.process_time() - left.since - left.in_inner_stages)
        for outer in self._running[-1:]:
            outer.in_inner_stages += time.process_time() - left.since

    def _stretch(self, point: str | None, usual: float) -> None:
        for index, fault in self.faults.items():
            if fault.point == point and self._step < fault.step + (fault.steps or math.inf):
                slow = usual * (fault.factor or 1)
                until = time.process_time() + slow - usual
                if index not in self._felt:
                    self._felt.add(index)
                    self._report(index, f"{1000 * usual:.3g} ms of work took {1000 * slow:.3g}")
                while time.process_time() < until:
                    pass


class _SlowedTimer:
    def __init__(self, timer: Timer, stage: str, slowness: Slowness) -> None:
        self._timer, self._stage, self._slowness = timer, stage, slowness

    def __enter__(self) -> None:
        self._timer.__enter__()
        self._slowness.enter_stage(self._stage)

    def __exit__(self, kind: object, error: object, trace: object, /) -> None:
        self._slowness.leave_stage(self._stage)
        self._timer.__exit__(kind, error, trace)


class SlowableProfiler(Profiler):
    """The extra time is spent before a stage's timer stops, as that of real work would be."""

    def __init__(self, slowness: Slowness, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._slowness = slowness

    def _wrapped(self, name: str, timer: Timer) -> Timer:
        return _SlowedTimer(timer, name, self._slowness) if self._slowness.is_planned else timer
