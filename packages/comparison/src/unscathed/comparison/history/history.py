"""One side of a run as a list of committed steps, each with its members' evidence.

After a shrink other ranks do the work, so nothing pairs by process. Only the attempt that
committed counts, and its membership says whose evidence must exist.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from unscathed.comparison.history.phases import PhaseRecord, read_phase
from unscathed.core.record.base import Side
from unscathed.core.record.events import Entry, Evidence, Fired, Membership, Outcome
from unscathed.core.record.plan import PlannedFault, RunPlan

Place = tuple[int, int]
"""A cell, and a rank within it."""


@dataclass(frozen=True, slots=True)
class Item:
    entry: Entry
    dump: Path | None


@dataclass
class RankEvidence:
    """All that one rank recorded in one attempt."""

    shard: str
    items: dict[str, Item] = field(default_factory=dict)
    samples: list[str] = field(default_factory=list)
    metrics: dict[str, list[str]] = field(default_factory=dict)

    def add(self, evidence: Evidence, folder: Path) -> None:
        dump = folder / evidence.dump if evidence.dump else None
        for entry in evidence.entries:
            key = entry.label
            while key in self.items:
                key += "'"
            self.items[key] = Item(entry, dump)
        self.samples += evidence.samples
        for name, value in evidence.metrics:
            self.metrics.setdefault(name, []).append(value)

    def in_scope(self, scope: str) -> dict[str, Item]:
        return {key: item for key, item in self.items.items() if item.entry.scope == scope}


@dataclass(eq=False)
class Commit:
    """A step that counted, or the state after the last one."""

    phase: PhaseRecord
    outcome: Outcome
    reports: dict[Place, RankEvidence]
    # Members' ranks that recorded no state.
    silent: list[Place]
    # Ranks that a fault killed in this attempt, though it committed with them.
    struck: set[Place]
    rolled_back: bool = False

    @property
    def step(self) -> int:
        return self.outcome.step

    @property
    def is_final(self) -> bool:
        return self.outcome.event == "finish"

    def __str__(self) -> str:
        when = f"after step {self.step - 1}" if self.is_final else f"step {self.step}"
        return f"{self.phase}, {when}"

    def silence(self) -> str | None:
        """Whose evidence is missing. A rank that crashed in a step since redone owes none."""
        if not self.silent or self.rolled_back:
            return None
        cell, rank = self.silent[0]
        return f"{self}: cell {cell} rank {rank} is a member, but left no record of its state"

    def cut_off(self, place: Place, whole: RankEvidence | None) -> set[str]:
        """What a struck rank did not live to record: the keys of `whole` after its own last."""
        if whole is None or place not in self.struck:
            return set()
        own = self.reports[place].items
        return set(itertools.takewhile(lambda key: key not in own, reversed(whole.items)))


class History:
    def __init__(self, folder: Path, side: Side, plan: RunPlan) -> None:
        self.side = side
        self.phases = [read_phase(folder, side, phase) for phase in plan.phases]
        self.commits = [commit for phase in self.phases for commit in _commits(phase, plan)]
        self.lasting = [commit for commit in self.commits if not commit.rolled_back]
        self._by_step = {(c.phase.plan.name, c.step, c.is_final): c for c in self.lasting}

    def final(self, phase: PhaseRecord) -> Commit | None:
        return self._by_step.get((phase.plan.name, phase.plan.end_step, True))

    def counterpart(self, commit: Commit) -> Commit | None:
        return self._by_step.get((commit.phase.plan.name, commit.step, commit.is_final))

    def unreached(self, phase: PhaseRecord) -> str | None:
        """The first thing that the plan asks of `phase` and the record does not show."""
        plan = phase.plan
        for step in range(plan.first_step, plan.end_step):
            if (plan.name, step, False) not in self._by_step:
                return f"never committed step {step}"
        if self.final(phase) is None:
            return f"did not finish right after step {plan.end_step - 1}"
        return None


def _reports(phase: PhaseRecord) -> defaultdict[tuple[int, int], dict[Place, RankEvidence]]:
    reports: defaultdict[tuple[int, int], dict[Place, RankEvidence]] = defaultdict(dict)
    for evidence in phase.of_type(Evidence):
        attempt = reports[evidence.step, evidence.attempt]
        report = attempt.setdefault((evidence.cell, evidence.rank), RankEvidence(evidence.shard))
        report.add(evidence, phase.folder)
    return reports


def _cuts_short(fault: PlannedFault) -> bool:
    """Whether its rank's record of its attempt may end at the strike."""
    is_elsewhere = fault.engine is not None or fault.kind == "kill_supervisor"
    return not (is_elsewhere or fault.is_action or fault.stops_nothing)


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
    lasting: list[Commit] = []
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
        commit = Commit(phase, outcome, members, silent, struck)
        while lasting and lasting[-1].step >= commit.step:
            lasting.pop().rolled_back = True
        lasting.append(commit)
        yield commit
