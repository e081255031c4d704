"""Aiming the faults that a user has spelt out: from a step to a moment that a process can tell.

An unmodified job does not know its step. It can only count its own updates and changes to files.
"""

from collections.abc import Callable
from dataclasses import replace

from unscathed.comparison.history import Baseline, FileEvent, template
from unscathed.core.errors import UsageError
from unscathed.core.faults.fault import Fault, Faults
from unscathed.core.faults.kinds import FAULT_KINDS
from unscathed.core.faults.points import INFERRED_POINTS
from unscathed.core.record.search import FaultPlan, Job
from unscathed.core.text import listing, unknown


def require_fit_for_a_check(job: Job) -> None:
    """Refuse, before anything runs, a fault that `check` cannot make happen."""
    kinds = [name for name, kind in FAULT_KINDS.items() if kind.strikes_unmodified_jobs]
    # Nothing would replace a replica that only halts, while the others run on.
    kinds = ["kill"] if job.contract == "lossy" else kinds
    for fault in job.faults:
        if fault.kind not in kinds:
            under = " under 'lossy'" * (job.contract == "lossy")
            raise UsageError(
                f"'check'{under} cannot make '{fault.kind}' happen. Use {listing(kinds, 'or')}."
            )
        if fault.engine is not None or fault.delay is not None or fault.wake or fault.attempt:
            raise UsageError(
                f"Fault '{fault}': 'check' takes no engine, delay, wake or attempt. "
                "Each fault strikes after the restart that follows the one before it."
            )


def aimed(given: Faults, baseline: Baseline, resume_after: Callable[[Faults], int]) -> Faults:
    """`resume_after` says from which position the job counts its updates after some faults."""
    faults: Faults = ()
    for fault in (_placed(fault, baseline) for fault in given):
        needs_origin = bool(faults) and (fault.updates is None or not fault.step)
        faults += (_aimed(fault, baseline, resume_after(faults) if needs_origin else 0),)
    return faults


def aimed_again(plan: FaultPlan, baseline: Baseline) -> FaultPlan:
    """A stored plan. Format 1 did not say which `nth` change to a file a fault strikes."""
    faults = (_at_a_change(f, baseline, 0) if f.op and f.nth is None else f for f in plan.faults)
    return plan.model_copy(update={"faults": tuple(faults)})


def _placed(fault: Fault, baseline: Baseline) -> Fault:
    """With a victim and a point that the job has."""
    cells, ranks = (1 + max(numbers) for numbers in zip(*baseline.processes, strict=True))
    fault = fault.placed(cells, ranks)
    if not (process := baseline.processes.get((fault.cell, fault.rank))):
        raise UsageError(f"Fault '{fault}' cannot strike: that rank makes no step.")
    # Where both have a name for it, the job knows best where its all-reduce is.
    is_inferred = fault.point in INFERRED_POINTS and not fault.named
    if is_inferred and not (fault.point.startswith("before_") and fault.point in process.points):
        return fault
    for name in (name for name in process.points if name.lower() == fault.point.lower()):
        return replace(
            fault, point=fault.point if fault.point in process.points else name, named=True
        )
    raise UsageError(
        f"{unknown('point', fault.point, dict.fromkeys([*INFERRED_POINTS, *process.points]))} "
        "For any other, have the job call probe.point()."
    )


def _aimed(fault: Fault, baseline: Baseline, origin: int) -> Fault:
    follows_its_update = fault.point in ("optimizer_step", "save") and not fault.named
    if fault.updates is not None and not fault.step:
        step = baseline.step(max(origin + fault.updates - follows_its_update, 0))
        fault = replace(fault, step=step)
    if fault.point == "save" and not fault.named:
        is_whole = None not in (fault.updates, fault.op, fault.nth, fault.path)
        lacks_size = fault.traits.strikes_a_save and fault.size is None
        return fault if is_whole and not lacks_size else _at_a_change(fault, baseline, origin)
    if fault.updates is not None:
        return fault
    if fault.named:
        reached = baseline.processes[fault.cell, fault.rank].points[fault.point]
        positions = [position for position in reached if baseline.step(position) == fault.step]
    else:
        positions = [baseline.first_position(fault.step + follows_its_update)] * (
            fault.step < baseline.steps[-1]
        )
    if not positions:
        raise UsageError(
            f"Fault '{fault}' cannot strike: the job does not reach that point in that step. "
            f"Its steps are 0 to {baseline.steps[-1] - 1}."
        )
    return replace(fault, updates=_since(origin, positions[0], fault, baseline))


def _at_a_change(fault: Fault, baseline: Baseline, origin: int) -> Fault:
    """By default a cut strikes the save's largest write, and any other fault its last change."""
    changes = [
        (baseline.step(save.position) - 1, event)
        for save in baseline.file_changes
        for cell, event in save.events
        if cell == fault.cell and _suits(event, fault)
    ]
    events = [event for step, event in changes if step == fault.step]
    if fault.nth is not None or fault.path:
        # A writer in the background may lag by other steps in each run.
        events = events or [event for _, event in changes if event.position is None]
    if not events:
        steps = listing(sorted({step for step, _ in changes}), at_most=10)
        raise UsageError(
            f"Fault '{fault}' cannot strike: that rank makes no such change to {{out}} after "
            f"step {fault.step}. The steps after which it does are: {steps}."
        )
    events = [event for event in events if event.path == fault.path] or events
    cuts = fault.traits.strikes_a_save
    event = max(events, key=lambda event: event.size or 0) if cuts else events[-1]
    updates = fault.updates
    if updates is None and event.position is not None:
        updates = _since(origin, event.position, fault, baseline)
    size = (event.size or 0) // 2 if cuts and fault.size is None else fault.size
    return replace(fault, updates=updates, op=event.op, nth=event.nth, path=event.path, size=size)


def _suits(event: FileEvent, fault: Fault) -> bool:
    if fault.traits.strikes_a_save and not (event.op == "write" and event.size):
        return False
    is_alike = fault.path is None or template(fault.path) == template(event.path)
    is_counted = fault.op in (None, event.op) and fault.nth in (None, event.nth)
    return event.rank == fault.rank and is_alike and is_counted


def _since(origin: int, position: int, fault: Fault, baseline: Baseline) -> int:
    if position < origin:
        raise UsageError(
            f"Fault '{fault}' cannot strike: after the faults before it, the job resumes at "
            f"step {baseline.step(origin)}."
        )
    return position - origin
