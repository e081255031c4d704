"""`fired`: every planned fault struck, and the expected shrinks and heals happened, in order."""

from collections.abc import Iterator

from unscathed.comparison.checks.protocol import Finding, Findings, unproven, wrong
from unscathed.comparison.phase_record import PhaseRecord
from unscathed.comparison.stored_run import StoredRun
from unscathed.core.record.events import Checkpoint, EngineLost, Fired, Launch, Membership, Outcome
from unscathed.core.record.plan import MembershipChange, PlannedFault
from unscathed.core.text import listing, plural


def fired(run: StoredRun) -> Findings:
    for phase in run.baseline.phases:
        disturbed = any(
            isinstance(event, Fired | Membership | EngineLost) for event in phase.events
        )
        if disturbed or len(phase.of_type(Launch)) > 1:
            yield unproven(f"{phase} was not free of faults")
    for phase in run.target.phases:
        if phase.end is None:
            continue
        struck = {event.index for event in phase.of_type(Fired)}
        spared = [fault for index, fault in enumerate(phase.plan.faults) if index not in struck]
        for fault in spared:
            yield unproven(f"{phase}: the {fault} never struck: {_why_not(phase, fault)}")
        # What was expected to follow from the faults says nothing unless all of them happened.
        if not spared and phase.end.outcome == "finished":
            yield from _unnoticed_faults(phase)
            yield from _unexpected_membership(phase)
            yield from _unmatched_engines(phase)
    faults = sum(len(phase.plan.faults) for phase in run.target.phases)
    kinds = [change.kind for phase in run.target.phases for change in _changes(phase)]
    changes = f"{plural(kinds.count('shrink'), 'shrink')} and {plural(kinds.count('heal'), 'heal')}"
    return f"{plural(faults, 'fault')} struck; {changes}, and none in the baseline"


def _why_not(phase: PhaseRecord, fault: PlannedFault) -> str:
    outcomes = [outcome for outcome in phase.of_type(Outcome) if outcome.step == fault.step]
    if not phase.plan.first_step <= fault.step < phase.plan.end_step:
        return f"the phase runs steps {phase.plan.first_step} to {phase.plan.end_step - 1}"
    if not outcomes:
        return f"the job did not reach step {fault.step}"
    if fault.attempt > outcomes[-1].attempt:
        return f"that step took only {plural(outcomes[-1].attempt + 1, 'attempt')}"
    if fault.engine is not None:
        return "that engine did not reach that point in that step"
    if fault.is_action:
        return "the job did not ask for its actions"
    if fault.cell not in outcomes[-1].cells:
        return f"cell {fault.cell} was not a member then"
    return "that rank did not reach that point in that attempt"


def _changes(phase: PhaseRecord) -> list[MembershipChange]:
    return [
        MembershipChange(kind=event.event, step=event.step, cell=event.cell)
        for event in phase.of_type(Membership)
        if event.event != "restart"
    ]


def _unnoticed_faults(phase: PhaseRecord) -> Iterator[Finding]:
    """A fault is recorded before it strikes, so the record must also show that it did."""
    pending: list[PlannedFault] = []
    for event in phase.events:
        if isinstance(event, Fired) and event.index < len(phase.plan.faults):
            fault = phase.plan.faults[event.index]
            pending += [fault] if fault.engine is None else []
        elif isinstance(event, Membership):
            pending = [fault for fault in pending if fault.cell != event.cell]
        elif isinstance(event, Outcome) and event.event != "abort":
            pending = [f for f in pending if (f.cell in event.cells) != (f.kind == "start_cell")]
        elif isinstance(event, Launch | Checkpoint) and event.event in ("launch", "resumed"):
            pending = []
    for fault in pending:
        yield unproven(f"{phase}: the {fault} is recorded, but nothing shows that it took effect")


def _unexpected_membership(phase: PhaseRecord) -> Iterator[Finding]:
    plan, changes = phase.plan, _changes(phase)
    # A command that was killed from outside forgets the script that it was part-way through.
    mismatch = unproven if len(phase.of_type(Launch)) > 1 and plan.expect else wrong
    if plan.expect is not None and changes != list(plan.expect):
        yield mismatch(f"{phase}: expected {listing(plan.expect)}, but saw {listing(changes)}")
    excused: list[int] = []
    for event in phase.events:
        if isinstance(event, Fired) and event.index < len(plan.faults):
            fault = plan.faults[event.index]
            excused += (
                [] if fault.kind == "start_cell" or fault.engine is not None else [fault.cell]
            )
        elif isinstance(event, Membership) and event.event == "shrink" and plan.expect is None:
            if event.cell in excused:
                excused.remove(event.cell)
                continue
            lost = f"cell {event.cell} was lost at step {event.step}"
            yield wrong(f"{phase}: {lost}, though no fault struck it ({event.reason})")
    for outcome in phase.of_type(Outcome)[-1:]:
        if absent := sorted(set(plan.final_cells or ()) - set(outcome.cells)):
            yield wrong(f"{phase}: cell {absent[0]} was lost and never healed")


def _unmatched_engines(phase: PhaseRecord) -> Iterator[Finding]:
    pending: list[PlannedFault] = []
    for event in phase.events:
        if isinstance(event, Fired) and event.index < len(phase.plan.faults):
            fault = phase.plan.faults[event.index]
            pending += [] if fault.engine is None else [fault]
        elif isinstance(event, EngineLost):
            if cause := next((fault for fault in pending if fault.engine == event.engine), None):
                pending.remove(cause)
            else:
                lost = f"engine {event.engine} was lost at step {event.step}"
                yield wrong(f"{phase}: {lost}, though no fault struck it ({event.reason})")
    for fault in pending:
        yield unproven(f"{phase}: the {fault} is recorded, but nothing shows that it took effect")
