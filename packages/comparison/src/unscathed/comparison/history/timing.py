"""How long steps, stalls and heals took, by the collector's clock."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from unscathed.comparison.history.history import History
from unscathed.comparison.history.phases import PhaseRecord
from unscathed.comparison.history.run import StoredRun
from unscathed.core.faults.fault import Fault
from unscathed.core.record.events import (
    AnyEvent,
    Effect,
    Fired,
    Launch,
    Membership,
    Outcome,
    Process,
    Published,
    Served,
    Stall,
)
from unscathed.core.record.result import FaultResult


def median_step(run: StoredRun) -> float | None:
    """The target's, or the baseline's if faults left the target no ordinary step."""
    steps = list(_ordinary_steps(run.target, run.plan.cells))
    steps = steps or list(_ordinary_steps(run.baseline, run.plan.cells))
    return round(statistics.median(steps), 4) if steps else None


def goodput(run: StoredRun, step_s: float | None) -> float | None:
    """The share of the target's time, from commit to commit, that ordinary steps would need."""
    steps = seconds = 0.0
    for phase in run.target.phases:
        commits = [c.outcome for c in run.target.commits if c.phase is phase and not c.is_final]
        if commits:
            steps += commits[-1].step - commits[0].step
            seconds += commits[-1].t - commits[0].t
    return round(min(steps * step_s / seconds, 1), 4) if step_s and steps > 0 else None


def _ordinary_steps(history: History, cells: int) -> Iterator[float]:
    """Times from commit to commit, with all cells and nothing else happening between."""
    for phase in history.phases:
        previous: Outcome | None = None
        for event in phase.outline:
            if isinstance(event, Outcome) and event.event == "commit" and len(event.cells) == cells:
                if previous and event.step == previous.step:
                    continue
                if previous:
                    yield event.t - previous.t
                previous = event
            elif not isinstance(event, Process | Published | Served):
                previous = None


def fault_results(run: StoredRun) -> tuple[FaultResult, ...]:
    return tuple(result for phase in run.target.phases for result in _results(phase))


def _results(phase: PhaseRecord) -> Iterator[FaultResult]:
    events = phase.events
    fired_at = {event.index: at for at, event in enumerate(events) if type(event) is Fired}
    effects = {event.index: event.what for event in phase.of_type(Effect)}
    for index, fault in enumerate(phase.plan.faults):
        times = _times(fault, events[fired_at[index] :]) if index in fired_at else {}
        times["effect"] = effects.get(index)
        yield FaultResult(**asdict(fault), phase=phase.plan.name, fired=index in fired_at, **times)


def _times(fault: Fault, events: Sequence[AnyEvent]) -> dict[str, Any]:
    """`events` begins with the fault's own."""
    times: dict[str, float] = {}
    stall = Stall(fault)
    restarted = None
    for event in events:
        its_restart = isinstance(event, Membership) and (event.event, event.cell) == (
            "restart",
            fault.cell,
        )
        if fault.engine is None and (its_restart or isinstance(event, Launch)):
            restarted = event.t
        if stall.ends_with(event) and isinstance(event, Outcome):
            times.setdefault("stall_s", round(event.t - events[0].t, 4))
            if restarted is not None and fault.cell in event.cells:
                return {**times, "heal_s": round(event.t - restarted, 4)}
            # Its cell is whole, so a later restart is another fault's.
            if fault.cell in event.cells and not fault.is_action:
                break
    return times
