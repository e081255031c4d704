"""What the `state` check finds, by tensor and by step, in a bounded number of columns."""

import itertools
import math
from bisect import bisect_right
from dataclasses import dataclass, field

from unscathed.comparison.checks import Compared, compared_commits, compared_crashes
from unscathed.comparison.history import Commit, Item, StoredRun
from unscathed.core.record.events import Entry
from unscathed.core.record.plan import RunPlan

Tensor = tuple[str, str]
"""A part and a name. All shards and micro-batches of that name are one."""

_MOST_COLUMNS = 150


class Steps:
    """Numbers the steps of all phases, and the state that each ends with, from 0."""

    def __init__(self, plan: RunPlan) -> None:
        self._phases = plan.phases
        sizes = (phase.end_step - phase.first_step + 1 for phase in plan.phases)
        *self._starts, self.count = itertools.accumulate(sizes, initial=0)
        self.per_column = math.ceil(self.count / _MOST_COLUMNS)
        self.columns = math.ceil(self.count / self.per_column)

    def index(self, phase_name: str, step: int) -> int | None:
        for phase, start in zip(self._phases, self._starts, strict=True):
            if phase.name == phase_name and phase.first_step <= step <= phase.end_step:
                return start + step - phase.first_step
        return None

    def indices(self, column: int) -> range:
        return range(column * self.per_column, min((column + 1) * self.per_column, self.count))

    def name(self, index: int) -> str:
        at = bisect_right(self._starts, index) - 1
        phase = self._phases[at]
        step = phase.first_step + index - self._starts[at]
        if step < phase.end_step:
            return str(step)
        return "end" if at == len(self._phases) - 1 else f"end of {phase.name}"


@dataclass
class Column:
    # Where each tensor first differs, in words.
    differing: dict[Tensor, str] = field(default_factory=dict)
    recorded: set[Tensor] = field(default_factory=set)
    missing: set[Tensor] = field(default_factory=set)
    # The indices whose evidence is whole, and why another's is not.
    whole: set[int] = field(default_factory=set)
    gap: str = ""


class StateGrid:
    def __init__(self, run: StoredRun) -> None:
        self.steps = Steps(run.plan)
        self.columns = [Column() for _ in range(self.steps.columns)]
        # So that a target which never began has rows in which to be missing.
        self.tensors = set[Tensor]().union(*map(_recorded, run.baseline.lasting[:1]))
        for one in itertools.chain(compared_commits(run), compared_crashes(run)):
            index = self.steps.index(one.commit.phase.plan.name, one.commit.step)
            if index is not None:
                self._add(one, index)
        for at, column in enumerate(self.columns):
            self.tensors.update(column.recorded, column.missing, column.differing)
            if lacking := [p for p in self.steps.indices(at) if p not in column.whole][:1]:
                column.gap = column.gap or f"a side has no commit at {self.steps.name(lacking[0])}"

    def _add(self, one: Compared, index: int) -> None:
        column = self.columns[index // self.steps.per_column]
        undone = ", in a try that did not last" if one.commit.rolled_back else ""
        for (cell, rank), differences in one.differences.items():
            where = f"{one.commit}, cell {cell} rank {rank}{undone}"
            for difference in differences:
                column.differing.setdefault(_tensor(difference.entry), where)
        # Such a try can be wrong, but only the one that lasted can show that the step is right.
        if one.commit.rolled_back:
            return
        recorded = _recorded(one.commit)
        column.recorded |= recorded
        column.missing.update(_recorded(one.reference) - recorded, map(_tensor, one.unpaired))
        if one.gaps:
            column.gap = column.gap or one.gaps[0]
        else:
            column.whole.add(index)


def _tensor(entry: Entry) -> Tensor:
    return entry.part, entry.name


def _recorded(commit: Commit) -> set[Tensor]:
    items: dict[str, Item] = {}
    for report in commit.reports.values():
        items |= report.items
    return {_tensor(item.entry) for item in items.values()}
