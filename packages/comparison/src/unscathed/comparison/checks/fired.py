"""`fired`: every planned fault struck, and the expected shrinks and heals happened, in order."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from unscathed.comparison.checks.protocol import (
    ALL_CONTRACTS,
    NEVER_STRUCK,
    Check,
    Finding,
    Findings,
    unproven,
    wrong,
)
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.phases import PhaseRecord
from unscathed.comparison.history.run import StoredRun
from unscathed.core.faults.fault import Fault
from unscathed.core.faults.wording import in_words
from unscathed.core.record.events import (
    AnyEvent,
    Effect,
    EngineLost,
    Evidence,
    Fired,
    Launch,
    Membership,
    Outcome,
    Stall,
)
from unscathed.core.record.plan import MembershipChange
from unscathed.core.text import listing, plural

# From here up, a slow rank may fairly be taken for a hung one.
_FACTOR_OF_A_HANG = 4


def fired(run: StoredRun) -> Findings:
    for phase in run.baseline.phases:
        disturbed = any(
            isinstance(event, Fired | Membership | EngineLost) for event in phase.outline
        )
        if disturbed or len(phase.of_type(Launch)) > 1:
            yield unproven(f"{phase} was not free of faults")
    yield from all_struck(run)
    for phase in run.target.phases:
        # What was expected to follow from the faults says nothing unless all of them happened.
        if phase.end and phase.end.outcome == "finished" and not _spared(phase):
            yield from _unnoticed_faults(phase)
            yield from _unexpected_membership(phase, run.plan.cells)
            yield from _unplanned_cells(phase)
            yield from _unmatched_engines(phase)
    faults = sum(len(phase.plan.faults) for phase in run.target.phases)
    kinds = [change.kind for phase in run.target.phases for change in _changes(phase)]
    changes = f"{plural(kinds.count('shrink'), 'shrink')} and {plural(kinds.count('heal'), 'heal')}"
    return f"{plural(faults, 'fault')} struck; {changes}, and none in the baseline{_sizes(run)}"


def _sizes(run: StoredRun) -> str:
    """The numbers of cells in turn, if the plan is about them."""
    if all(phase.first_cells is None for phase in run.plan.phases):
        return ""
    sizes = itertools.groupby(len(commit.outcome.cells) for commit in run.target.lasting)
    return f"; the target trained on {', then '.join(plural(size, 'cell') for size, _ in sizes)}"


def all_struck(run: StoredRun) -> Findings:
    """An unmodified job declares no members, so this is all that is asked of one."""
    for phase in (phase for phase in run.target.phases if phase.end):
        for fault in _spared(phase):
            message = f"{phase}: the {in_words(fault)} never struck: {_why_not(phase, fault)}"
            yield unproven(message, kind=NEVER_STRUCK)
    for index, spoiling in run.trial.log.spoilings.items() if isinstance(run, InferredRun) else ():
        if not spoiling.effect:
            fault = run.target.phases[0].plan.faults[index]
            yield unproven(f"the {in_words(fault)} found no such file", kind=NEVER_STRUCK)
    for fault in run.trial.failed_cuts if isinstance(run, InferredRun) else ():
        yield unproven(f"the {in_words(fault)} could not be made: see the node's log")
    return "every fault struck"


def _spared(phase: PhaseRecord) -> list[Fault]:
    struck = {event.index for event in phase.of_type(Fired)}
    return [fault for index, fault in enumerate(phase.plan.faults) if index not in struck]


def _why_not(phase: PhaseRecord, fault: Fault) -> str:
    outcomes = [outcome for outcome in phase.of_type(Outcome) if outcome.step == fault.step]
    if not phase.plan.first_step <= fault.step < phase.plan.end_step:
        return f"the phase runs steps {phase.plan.first_step} to {phase.plan.end_step - 1}"
    if not outcomes:
        return f"the job did not reach step {fault.step}"
    if fault.attempt > outcomes[-1].attempt:
        return f"that step took only {plural(outcomes[-1].attempt + 1, 'attempt')}"
    if fault.engine is not None:
        return "that engine did not reach that point in that step"
    if fault.traits.strikes_a_save:
        return "neither that rank nor a supervisor saved at the end of that step"
    if fault.delay is not None:
        return "its rank did not reach that point, or had ended by then"
    if fault.is_action:
        return "the job did not ask for its actions"
    if fault.cell not in outcomes[-1].cells:
        return f"cell {fault.cell} was not a member then"
    absent = ", or the job has no supervisor" * (fault.traits.victim == "supervisor")
    return f"that rank did not reach that point in that attempt{absent}"


def _changes(phase: PhaseRecord) -> list[MembershipChange]:
    return [
        MembershipChange(kind=event.event, step=event.step, cell=event.cell)
        for event in phase.of_type(Membership)
        if event.event != "restart"
    ]


def _unnoticed_faults(phase: PhaseRecord) -> Iterator[Finding]:
    """A fault is recorded before it strikes, so the record must also show that it did."""
    # By the fault's index and a cell that it strikes.
    pending: dict[tuple[int, int], Fault] = {}
    hidden: list[Fault] = []
    committed = -1
    for event in phase.outline:
        pending = {at: f for at, f in pending.items() if not _shows_effect(event, at[0], f)}
        if isinstance(event, Outcome) and event.event == "commit":
            committed = event.step
        elif isinstance(event, Fired) and event.index < len(phase.plan.faults):
            fault = phase.plan.faults[event.index]
            if _stops_a_rank(fault):
                # The restart that follows is this fault's, and proves nothing about those.
                outlived = [at for at, f in pending.items() if _is_outlived(f, committed)]
                hidden += map(pending.pop, outlived)
            # The error of a collective is raised in the very call that records it.
            if fault.traits.stops_nothing or (
                fault.engine is None and fault.traits.evidence != "none"
            ):
                for cell in dict.fromkeys([fault.cell, *event.cells]):
                    pending[event.index, cell] = replace(fault, cell=cell)
    for fault in [*hidden, *pending.values()]:
        yield _no_effect(phase, fault)


def _stops_a_rank(fault: Fault) -> bool:
    return not (fault.traits.stops_nothing or fault.is_action or fault.engine is not None)


def _is_outlived(fault: Fault, committed: int) -> bool:
    return (fault.traits.strikes_a_save and _stops_a_rank(fault)) or (
        _stops_a_rank(fault) and committed > fault.step
    )


def _shows_effect(event: AnyEvent, index: int, fault: Fault) -> bool:
    if fault.traits.stops_nothing:
        return isinstance(event, Effect) and event.index == index
    if fault.kind != "start_cell":
        if event.event in ("launch", "resumed"):
            return True
        if (
            isinstance(event, Outcome)
            and event.event != "abort"
            and not fault.traits.strikes_the_job
        ):
            return fault.cell not in event.cells
    return (
        isinstance(event, Membership)
        and event.cell == fault.cell
        and not fault.traits.strikes_the_job
    )


def _may_cost(fault: Fault, cell: int) -> bool:
    """Whether the job may fairly drop `cell` because of this fault."""
    kind = fault.traits
    if kind.victim == "rank" and kind.stops_nothing:
        return fault.cell == cell and (fault.factor or 1) >= _FACTOR_OF_A_HANG
    spares = kind.victim == "supervisor" or fault.kind == "start_cell"
    return kind.victim == "all ranks" or (fault.cell == cell and not spares)


def _unaccounted_shrinks(phase: PhaseRecord, cells: int) -> Iterator[Membership]:
    excuses: list[tuple[int, Stall]] = []
    for event in phase.events:
        if not excuses and isinstance(event, Evidence):
            continue
        if isinstance(event, Fired) and event.index < len(phase.plan.faults):
            fault = phase.plan.faults[event.index]
            if fault.engine is None:
                excuses += [(cell, Stall(fault)) for cell in range(cells) if _may_cost(fault, cell)]
                excuses += [(cell, Stall(fault)) for cell in set(event.cells) - {fault.cell}]
        elif isinstance(event, Membership) and event.event == "shrink":
            if excuse := next((e for e in excuses if e[0] == event.cell), None):
                excuses.remove(excuse)
            else:
                yield event
        # A fault that the job has left behind accounts for no later loss.
        excuses = [excuse for excuse in excuses if not _is_over(excuse[1], event)]


def _is_over(stall: Stall, event: AnyEvent) -> bool:
    fault, has_gone_on = stall.fault, stall.ends_with(event)
    if isinstance(event, Launch):
        return True
    if fault.factor:
        last_step = fault.step + (fault.steps or math.inf)
        return event.event == "resumed" or (isinstance(event, Outcome) and event.step >= last_step)
    # A rank may vote once more after SIGTERM, or just before a strike from outside.
    may_linger = fault.traits.is_graceful or fault.delay is not None
    return has_gone_on and (fault.traits.strikes_the_job or not may_linger)


def _lost_its_script(phase: PhaseRecord) -> bool:
    """A command that was killed from outside forgets the script that it was part-way through."""
    return len(phase.of_type(Launch)) > 1 and bool(phase.plan.expect)


def _unexpected_membership(phase: PhaseRecord, cells: int) -> Iterator[Finding]:
    plan, changes = phase.plan, _changes(phase)
    mismatch = unproven if _lost_its_script(phase) else wrong
    if plan.expect is not None and changes != list(plan.expect):
        yield mismatch(f"{phase}: expected {listing(plan.expect)}, but saw {listing(changes)}")
    for shrink in _unaccounted_shrinks(phase, cells) if plan.expect is None else ():
        lost = f"cell {shrink.cell} was lost at step {shrink.step}"
        yield wrong(f"{phase}: {lost}, though no fault struck it ({shrink.reason})")
    for outcome in phase.of_type(Outcome)[-1:]:
        if absent := sorted(set(plan.final_cells or ()) - set(outcome.cells)):
            if absent[0] in phase.first_members(cells):
                yield wrong(f"{phase}: cell {absent[0]} was lost and never healed")
            else:
                yield mismatch(
                    f"{phase}: cell {absent[0]} was to join, but is no member in the end"
                )


def _unplanned_cells(phase: PhaseRecord) -> Iterator[Finding]:
    """Where a phase begins without some cells, each step must have just those that are planned."""
    plan = phase.plan
    if plan.first_cells is None or plan.expect is None:
        return
    mismatch = unproven if _lost_its_script(phase) else wrong
    for outcome in (outcome for outcome in phase.of_type(Outcome) if outcome.event != "abort"):
        members = set(plan.first_cells)
        for change in (change for change in plan.expect if change.step <= outcome.step):
            (members.add if change.kind == "heal" else members.discard)(change.cell)
        if set(outcome.cells) != members:
            cells = f"cells {listing(outcome.cells)}, not {listing(sorted(members))}"
            yield mismatch(f"{phase}: step {outcome.step} had {cells}")
    joins = dict.fromkeys(plan.first_cells, 0)
    for change in (change for change in plan.expect if change.kind == "heal"):
        joins.setdefault(change.cell, change.step)
    for evidence in phase.of_type(Evidence):
        if evidence.step < joins.get(evidence.cell, math.inf):
            early = f"cell {evidence.cell} took part in step {evidence.step}"
            yield wrong(f"{phase}: {early}, though it had not joined")


def _unmatched_engines(phase: PhaseRecord) -> Iterator[Finding]:
    # Each fault with an engine that it strikes.
    pending: list[tuple[Fault, int]] = []
    outlived: list[tuple[Fault, int]] = []
    committed = -1
    for event in phase.outline:
        if isinstance(event, Outcome) and event.event == "commit":
            committed = event.step
        elif isinstance(event, Fired) and event.index < len(phase.plan.faults):
            fault = phase.plan.faults[event.index]
            pending += [(fault, n) for n in (fault.engine, *event.engines) if n is not None]
        elif isinstance(event, Launch):
            # A new supervisor cannot report the loss, but the old one had time to.
            outlived += [(fault, engine) for fault, engine in pending if committed > fault.step]
            pending = []
        elif isinstance(event, EngineLost):
            causes = ((f, n) for f, n in pending if n == event.engine and _may_cost(f, f.cell))
            if cause := next(causes, None):
                pending.remove(cause)
            else:
                lost = f"engine {event.engine} was lost at step {event.step}"
                yield wrong(f"{phase}: {lost}, though no fault struck it ({event.reason})")
    # An engine that is slow, or goes with a node, may not be needed again, and then is not missed.
    for fault, _ in [*outlived, *pending]:
        if fault.traits.ends_a_rank:
            yield _no_effect(phase, fault)


def _no_effect(phase: PhaseRecord, fault: Fault) -> Finding:
    return unproven(
        f"{phase}: the {in_words(fault)} is recorded, but nothing shows that it took effect"
    )


CHECK = Check("fired", 30, fired, all_struck, contracts=ALL_CONTRACTS, argues_from_absence=True)
