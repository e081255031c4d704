"""Crash states: one run records what each crash would leave, and a plan runs only the recovery."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path

from unscathed.comparison.history import Baseline
from unscathed.core.faults.fault import Fault, Faults
from unscathed.core.record.search import FaultPlan
from unscathed.execution.jobs import CrashState, Limits
from unscathed.harness.search.checking.recorder import Recorder


class CrashStates:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._states: dict[Fault, CrashState] = {}

    def record(
        self, recorder: Recorder, folder: Path, limits: Limits, plans: Iterable[Faults]
    ) -> None:
        """A job with a service or with S3 gets none, since their state is not recorded."""
        job = recorder.job
        points = tuple(dict.fromkeys(filter(None, (self._point(faults[0]) for faults in plans))))
        if points and job.contract != "lossy" and not job.services and not recorder.uses_s3:
            self._states = recorder.record_crash_states(folder, limits, points)

    def of(self, plan: FaultPlan) -> CrashState | None:
        """None if the plan must be run live."""
        return None if plan.cold_restarts else self._state(plan.faults[0])

    def without_equals(self, plans: list[FaultPlan]) -> list[FaultPlan]:
        """Keeps one of the plans that leave one state, if possible with a fault outside a save."""
        chosen: dict[Hashable, FaultPlan] = {}
        for plan in sorted(
            plans, key=lambda plan: (not plan.cold_restarts, bool(plan.faults[0].op))
        ):
            first, *others = plan.faults
            key: Hashable = plan.faults
            if state := self._state(first):
                # An empty folder is right before the first save, and wrong after it.
                owed = self._saves_before(first)
                key = (
                    first.kind,
                    first.to,
                    first.ranks == "one",
                    state.as_left_by(first),
                    owed,
                    *others,
                )
            chosen.setdefault(plan.faults if plan.cold_restarts and key in chosen else key, plan)
        kept = {plan.faults for plan in chosen.values()}
        return [plan for plan in plans if plan.faults in kept]

    def _state(self, fault: Fault) -> CrashState | None:
        point = self._point(fault)
        return self._states.get(point) if point else None

    def _point(self, fault: Fault) -> Fault | None:
        """Its bare moment. None if any process of the job lives to react to it."""
        is_alone = len(self._baseline.processes) == 1
        if not (fault.stops_the_job or (fault.traits.kills and is_alone)):
            return None
        kind, path = "kill" if fault.size is None else fault.kind, fault.path if fault.op else None
        return replace(fault, kind=kind, path=path, ranks=None, loss=None, to=None)

    def _saves_before(self, fault: Fault) -> int:
        step = self._baseline.step
        return sum(step(save.position) <= fault.step for save in self._baseline.file_changes)
