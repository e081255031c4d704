"""Which saves had finished when a job that writes them in the background was struck.

No step tells where such a save ends. But a rank's changes to files repeat from save to save, so a
save has finished once the rank has completed all that it does in each of the baseline's.
"""

import functools
import itertools
import operator
import re
from collections import Counter
from dataclasses import dataclass

from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.processes import FileEvent, ProcessRecord
from unscathed.comparison.history.inferred.saves import template
from unscathed.comparison.history.inferred.trial import Start, position_at

_LASTING = ("write", "rename", "link")
Changes = list[FileEvent]


@dataclass(frozen=True)
class _Boundary:
    """Where one save ends and the next begins: at a write of the largest kind of file."""

    kind: str
    # Which of the numbers in its path counts the saves. With none, they all have one name.
    counter: int | None

    def split(self, process: ProcessRecord) -> list[Changes]:
        """What precedes such a write counts to the save before, which so finishes later."""
        saves: list[Changes] = []
        for event in _changes(process):
            opens = event.op == "write" and template(event.path) == self.kind
            if opens and (not saves or self._is_of_another_save(event.path, saves[-1][0].path)):
                saves.append([])
            if saves:
                saves[-1].append(event)
        return saves

    def _is_of_another_save(self, path: str, first: str) -> bool:
        at = self.counter
        return path == first or (at is not None and _numbers(path)[at] != _numbers(first)[at])


class BackgroundSaves:
    def __init__(self, baseline: Baseline) -> None:
        # For each rank that writes in the background: the changes that each of its saves has.
        self._patterns: dict[tuple[int, int], tuple[_Boundary, Counter[tuple[str, str]]]] = {}
        for place, process in baseline.processes.items():
            if boundary := _boundary_of(process):
                saves = boundary.split(process)
                counts = [_count(save) for save in saves[:-1] or saves]
                self._patterns[place] = boundary, functools.reduce(operator.and_, counts)

    def finished(self, start: Start) -> list[Changes]:
        """The saves that all ranks had finished, each as the changes of all."""
        of_ranks = []
        for place, (boundary, required) in self._patterns.items():
            if not (process := start.get(place)):
                return []
            saves = boundary.split(process)
            # Of an earlier save, the next one shows that its last change is complete.
            if saves and not any(t > saves[-1][-1].t for t in process.settled):
                saves.pop()
            of_ranks.append([save if required <= _count(save) else [] for save in saves])
        whole = (parts for parts in zip(*of_ranks, strict=False) if all(parts))
        return [[event for part in parts for event in part] for parts in whole]


def _boundary_of(process: ProcessRecord) -> _Boundary | None:
    writes = [
        event for event in _changes(process) if event.op == "write" and event.position is None
    ]
    if not writes:
        return None
    kind = template(max(writes, key=lambda event: event.size or 0).path)
    writes = [event for event in writes if template(event.path) == kind]
    if len({position_at(process, event.t) for event in writes}) > 1:
        # The number of a shard starts over in each save, and that of a step only grows.
        for at, column in enumerate(zip(*(_numbers(event.path) for event in writes), strict=False)):
            if column[0] < column[-1] and all(a <= b for a, b in itertools.pairwise(column)):
                return _Boundary(kind, at)
    return _Boundary(kind, None)


def _changes(process: ProcessRecord) -> Changes:
    began = process.updates[0].t
    return [event for event in process.files if event.op in _LASTING and event.t > began]


def _numbers(path: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", path)]


def _count(save: Changes) -> Counter[tuple[str, str]]:
    return Counter((event.op, template(event.path)) for event in save)
