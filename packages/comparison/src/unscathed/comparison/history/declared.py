"""The history of a job that declares its steps through the probe's calls.

After a shrink other ranks do the work, so nothing pairs by process. Only the attempt that
committed counts, and its membership says whose evidence must exist.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from unscathed.comparison.history.event_files import EventReader
from unscathed.comparison.history.history import Commit, History
from unscathed.comparison.history.phases import PhaseRecord, read_phase
from unscathed.comparison.history.reports import reports_of
from unscathed.core.faults.fault import Fault
from unscathed.core.record.base import Side
from unscathed.core.record.events import Evidence, Fired, Membership, Outcome
from unscathed.core.record.plan import RunPlan


def read_history(folder: Path, side: Side, plan: RunPlan) -> History:
    return read_histories(folder, [side], plan)[0]


def read_histories(folder: Path, sides: Sequence[Side], plan: RunPlan) -> list[History]:
    reader = EventReader()
    records = [[read_phase(folder, side, phase, reader) for phase in plan.phases] for side in sides]
    # Its tables are large, and the commits can use their memory.
    del reader
    return [
        History(side, phases, [commit for phase in phases for commit in _commits(phase, plan)])
        for side, phases in zip(sides, records, strict=True)
    ]


def _by_attempt(phase: PhaseRecord) -> defaultdict[tuple[int, int], list[Evidence]]:
    attempts = defaultdict(list)
    for evidence in phase.of_type(Evidence):
        attempts[evidence.step, evidence.attempt].append(evidence)
    return attempts


def _cuts_short(fault: Fault) -> bool:
    """Whether its rank's record of its attempt may end at the strike."""
    is_elsewhere = fault.engine is not None or fault.traits.victim == "supervisor"
    return not (is_elsewhere or fault.is_action or fault.traits.stops_nothing)


def last_attempt(phase: PhaseRecord) -> Commit | None:
    """What the members held in a try that the job crashed in. It counts as rolled back."""
    if phase.end is None or phase.end.outcome != "crashed":
        return None
    last, outsiders = None, set[int]()
    for event in phase.events:
        if isinstance(event, Evidence) and event.entries:
            last = event
        elif isinstance(event, Membership):
            (outsiders.discard if event.event == "heal" else outsiders.add)(event.cell)
        elif event.event == "resumed":
            last, outsiders = None, set()
    decided = {(o.step, o.attempt) for o in phase.of_type(Outcome) if o.event != "abort"}
    if last is None or (key := (last.step, last.attempt)) in decided:
        return None
    reports = reports_of(
        (e for e in _by_attempt(phase)[key] if e.cell not in outsiders), phase.folder
    )
    outcome = Outcome(event="abort", seq=last.seq, t=last.t, step=last.step, attempt=last.attempt)
    return Commit(phase, outcome, reports, [], set(), rolled_back=True)


def _commits(phase: PhaseRecord, plan: RunPlan) -> Iterator[Commit]:
    attempts = _by_attempt(phase)
    fired = {event.index for event in phase.of_type(Fired)}
    strikes = [f for at, f in enumerate(phase.plan.faults) if at in fired and _cuts_short(f)]
    seen = set()
    for outcome in phase.of_type(Outcome):
        key = (outcome.step, outcome.attempt)
        # In a job without a supervisor, every rank reports the same commit.
        if outcome.event == "abort" or key in seen:
            continue
        seen.add(key)
        cells = set(outcome.cells)
        reports = reports_of((e for e in attempts[key] if e.cell in cells), phase.folder)
        members = {place: report for place, report in reports.items() if report.items}
        owed = ((cell, rank) for cell in outcome.cells for rank in range(plan.ranks_per_cell))
        silent = [place for place in owed if place not in members]
        struck = {(f.cell, f.rank) for f in strikes if (f.step, f.attempt) == key} & members.keys()
        yield Commit(phase, outcome, members, silent, struck)
