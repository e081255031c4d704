"""The history of a job that declares its steps through the probe's calls.

After a shrink other ranks do the work, so nothing pairs by process. Only the attempt that
committed counts, and its membership says whose evidence must exist.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from unscathed.comparison.history.history import Commit, History, Place, RankEvidence
from unscathed.comparison.history.phases import PhaseRecord, read_phase
from unscathed.core.faults.fault import Fault
from unscathed.core.record.base import Side
from unscathed.core.record.events import Evidence, Fired, Membership, Outcome
from unscathed.core.record.plan import RunPlan


def read_history(folder: Path, side: Side, plan: RunPlan) -> History:
    phases = [read_phase(folder, side, phase) for phase in plan.phases]
    return History(side, phases, [commit for phase in phases for commit in _commits(phase, plan)])


def _reports(phase: PhaseRecord) -> defaultdict[tuple[int, int], dict[Place, RankEvidence]]:
    reports: defaultdict[tuple[int, int], dict[Place, RankEvidence]] = defaultdict(dict)
    for evidence in phase.of_type(Evidence):
        attempt = reports[evidence.step, evidence.attempt]
        report = attempt.setdefault((evidence.cell, evidence.rank), RankEvidence(evidence.shard))
        report.add(evidence, phase.folder)
    return reports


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
    reports = {p: r for p, r in sorted(_reports(phase)[key].items()) if p[0] not in outsiders}
    outcome = Outcome(event="abort", seq=last.seq, t=last.t, step=last.step, attempt=last.attempt)
    return Commit(phase, outcome, reports, [], set(), rolled_back=True)


def _commits(phase: PhaseRecord, plan: RunPlan) -> Iterator[Commit]:
    reports = _reports(phase)
    fired = {event.index for event in phase.of_type(Fired)}
    strikes = [f for at, f in enumerate(phase.plan.faults) if at in fired and _cuts_short(f)]
    seen = set()
    for outcome in phase.of_type(Outcome):
        key = (outcome.step, outcome.attempt)
        # In a job without a supervisor, every rank reports the same commit.
        if outcome.event == "abort" or key in seen:
            continue
        seen.add(key)
        members = {
            p: r for p, r in sorted(reports[key].items()) if p[0] in outcome.cells and r.items
        }
        owed = ((cell, rank) for cell in outcome.cells for rank in range(plan.ranks_per_cell))
        silent = [place for place in owed if place not in members]
        struck = {(f.cell, f.rank) for f in strikes if (f.step, f.attempt) == key} & members.keys()
        yield Commit(phase, outcome, members, silent, struck)
