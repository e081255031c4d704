"""One run of a job as its events, and as a list of committed steps with each rank's evidence.

`declared.py` and `inferred/` each read one kind of record into this form.
"""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

from unscathed.comparison.history.phases import PhaseRecord
from unscathed.core.record.base import Side
from unscathed.core.record.events import Entry, Evidence, Outcome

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
    def __init__(self, side: Side, phases: list[PhaseRecord], commits: list[Commit]) -> None:
        self.side, self.phases, self.commits = side, phases, commits
        self.lasting: list[Commit] = []
        """The commits that no rollback has undone."""
        for commit in commits:
            while self.lasting and _undoes(commit, self.lasting[-1]):
                self.lasting.pop().rolled_back = True
            self.lasting.append(commit)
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


def _undoes(commit: Commit, earlier: Commit) -> bool:
    return commit.phase is earlier.phase and commit.step <= earlier.step
