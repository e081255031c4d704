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
from unscathed.comparison.history.inferred.trial import Start, Trial, position_at
from unscathed.core.text import template

_LASTING = ("write", "rename", "link")
Changes = list[FileEvent]


@dataclass(frozen=True)
class _Boundary:
    """Where one save ends and the next begins: at a write of the largest kind of file."""

    kind: str
    # Which of the numbers in its path counts the saves. With none, they all have one name.
    counter: int | None

    def split(self, process: ProcessRecord, changes: Changes) -> list[Changes]:
        """What a helper does before such a write counts to the save before, which so ends later."""
        saves: list[Changes] = []
        # Two saves may overlap, each in a thread of its own.
        by_thread: dict[int | None, Changes] = {}
        for event in changes:
            opens = event.op == "write" and template(event.path) == self.kind
            if opens and (not saves or self._begins_another(process, event, saves[-1])):
                prepared = _take_preparations(saves[-1], process, event) if saves else []
                saves.append([event, *prepared])
                by_thread[event.thread] = saves[-1]
            elif saves:
                is_its_own = event.position is None and not opens and event.thread in by_thread
                save = by_thread[event.thread] if is_its_own else saves[-1]
                by_thread[event.thread] = save
                save.append(event)
        return saves

    def _begins_another(self, process: ProcessRecord, write: FileEvent, save: Changes) -> bool:
        first, at = save[0], self.counter
        if write.path != first.path:
            return at is not None and _numbers(write.path)[at] != _numbers(first.path)[at]
        # A save may make its file first, and then fill it.
        is_later = position_at(process, write.t) > position_at(process, first.t)
        return is_later or any(event.path != first.path for event in save)


class BackgroundSaves:
    def __init__(self, baseline: Baseline) -> None:
        # For each rank that writes in the background: the changes that each of its saves has.
        self._patterns: dict[tuple[int, int], tuple[_Boundary, Counter[tuple[str, str]]]] = {}
        for place, process in baseline.processes.items():
            changes = _changes(baseline.second, process)
            if boundary := _boundary_of(process, changes):
                saves = boundary.split(process, changes)
                counts = [_count(save) for save in saves[:-1] or saves]
                self._patterns[place] = boundary, functools.reduce(operator.and_, counts)

    def finished(self, trial: Trial, start: Start) -> list[Changes]:
        """The saves that all ranks had finished, each as the changes of all."""
        of_ranks = []
        for place, (boundary, required) in self._patterns.items():
            if not (process := start.get(place)):
                return []
            saves = boundary.split(process, _changes(trial, process))
            done = ([e for e in save if e.is_done and not e.has_failed] for save in saves)
            of_ranks.append([save if required <= _count(save) else [] for save in done])
        whole = (parts for parts in zip(*of_ranks, strict=False) if all(parts))
        return [[event for part in parts for event in part] for parts in whole]


def _take_preparations(save: Changes, process: ProcessRecord, write: FileEvent) -> Changes:
    """Removes from `save` what the thread that trains has done for the one that `write` begins."""
    began = position_at(process, save[0].t)
    taken = [e for e in save if began < (e.position or 0) == position_at(process, write.t)]
    save[:] = [event for event in save if event not in taken]
    return taken


def _boundary_of(process: ProcessRecord, changes: Changes) -> _Boundary | None:
    writes = [event for event in changes if event.op == "write"]
    if all(event.position for event in changes) or not writes:
        return None
    kind = template(max(writes, key=lambda event: (not event.position, event.size or 0)).path)
    writes = [event for event in writes if template(event.path) == kind]
    if len({position_at(process, event.t) for event in writes}) > 1:
        # The number of a shard starts over in each save, and that of a step only grows.
        for at, column in enumerate(zip(*(_numbers(event.path) for event in writes), strict=False)):
            if column[0] < column[-1] and all(a <= b for a, b in itertools.pairwise(column)):
                return _Boundary(kind, at)
    return _Boundary(kind, None)


def _changes(trial: Trial, process: ProcessRecord) -> Changes:
    """Its own in training, and those of the programs beside it, such as an uploader."""
    alike = (
        p for p in trial.processes if (p.generation, p.place) == (process.generation, process.place)
    )
    events = [*process.files, *(event for p in alike if not p.updates for event in p.files)]
    began = process.updates[0].t
    return sorted((e for e in events if e.op in _LASTING and e.t > began), key=lambda e: e.t)


def _numbers(path: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", path)]


def _count(save: Changes) -> Counter[tuple[str, str]]:
    return Counter((event.op, template(event.path)) for event in save)
