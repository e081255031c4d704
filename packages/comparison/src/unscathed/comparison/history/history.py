"""One run of a job as its events, and as a list of committed steps with each rank's evidence.

`declared.py` and `inferred/` each read one kind of record into this form.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from unscathed.comparison.history.phases import PhaseRecord
from unscathed.core.record.base import Side
from unscathed.core.record.events import Entry, Outcome

Place = tuple[int, int]
"""A cell, and a rank within it."""


class Item(NamedTuple):
    entry: Entry
    dump: Path | None


@dataclass(slots=True)
class RankEvidence:
    """All that one rank recorded in one attempt. Ranks may share its fields, so change none."""

    shard: str
    items: dict[str, Item]
    samples: Sequence[str]
    metrics: dict[str, list[str]]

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
