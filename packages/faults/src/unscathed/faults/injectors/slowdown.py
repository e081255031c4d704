"""The fault `slow`. It stretches work by the processor's time, so that waits are spared."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from unscathed.core.faults.fault import Fault
from unscathed.core.faults.points import STAGES
from unscathed.faults.injectors.protocol import Injector, injects


@dataclass
class _Running:
    stage: str
    since: float
    in_inner_stages: float = 0.0


@injects("slow")
class Slowdown(Injector):
    """The work is a stage that the job times, or else what lies between a point and the next."""

    def __init__(self, report: Callable[[Fault, str], None]) -> None:
        super().__init__(report)
        self._faults: list[Fault] = []
        self._reported: set[Fault] = set()
        self._step = 0
        self._since_point: tuple[str, float] | None = None
        self._timed_points: set[str | None] = set()
        self._running: list[_Running] = []

    def strike(self, fault: Fault) -> None:
        self._faults.append(fault)

    def before_point(self) -> None:
        if self._since_point:
            (point, since), self._since_point = self._since_point, None
            if point not in self._timed_points:
                self._stretch(point, time.process_time() - since)

    def after_point(self, point: str, step: int) -> None:
        self._step = step
        if self._faults:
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
        for fault in self._faults:
            if fault.point == point and self._step < fault.step + (fault.steps or math.inf):
                slow = usual * (fault.factor or 1)
                until = time.process_time() + slow - usual
                if fault not in self._reported:
                    self._reported.add(fault)
                    self.report(fault, f"{1000 * usual:.3g} ms of work took {1000 * slow:.3g}")
                while time.process_time() < until:
                    pass
