"""All records as columns, with one row for each step of each rank."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unscathed.core.errors import UnreadableError
from unscathed.profiler.stages import COMMUNICATION, WAITING, Record, place_in_a_step

Floats = NDArray[np.float64]
Ints = NDArray[Any]

MOST_STAGES = 256
# Few enough for the records to stay in the cache while each column is drawn from them.
_CHUNK = 512
_FIELDS = ("step", "seconds", "tokens", "squares")


@dataclass
class Process:
    cell: int
    rank: int
    shard: str
    start: float
    dropped: dict[str, int]


@dataclass(frozen=True)
class Table:
    """The records as columns, in order of step. `process` holds indices into `processes`."""

    processes: list[Process]
    process: Ints
    step: Ints
    seconds: Floats
    tokens: Floats
    squares: Floats
    stages: dict[str, Floats]
    # The records that have no row, since their steps were repeated.
    replaced: int


def tabulate(records: Iterable[Record]) -> Table:
    columns = _Columns()
    remaining = iter(records)
    while chunk := list(itertools.islice(remaining, _CHUNK)):
        columns.add(chunk)
    process, step = columns.whole("process", np.int64), columns.whole("step", np.int64)
    rows = _rows_that_count(columns.processes, process, step)
    stages = columns.stages()
    _split_communication(stages, columns, step, rows)
    seconds, tokens, squares = (columns.whole(name, np.float64)[rows] for name in _FIELDS[1:])
    stages = {name: stages[name][rows] for name in sorted(stages, key=place_in_a_step)}
    replaced = columns.rows - len(rows)
    return Table(
        columns.processes, process[rows], step[rows], seconds, tokens, squares, stages, replaced
    )


class _Columns:
    def __init__(self) -> None:
        self.processes: list[Process] = []
        self.rows = 0
        self._process_numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self._group_numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self._pieces: defaultdict[str, list[NDArray[Any]]] = defaultdict(list)
        self._stages: defaultdict[str, list[tuple[int, Floats]]] = defaultdict(list)

    def add(self, chunk: list[Record]) -> None:
        numbers = list(map(self._process_numbers.__getitem__, map(itemgetter("life"), chunk)))
        for number, record in dict(zip(numbers, chunk, strict=True)).items():
            if number == len(self.processes):
                facts = {key: record[key] for key in ("cell", "rank", "shard", "start", "dropped")}
                self.processes.append(Process(**facts))
            self.processes[number].dropped = record["dropped"]
        self._keep("process", numbers, np.int64)
        for name in _FIELDS:
            self._keep(name, map(itemgetter(name), chunk), np.int64 if name == "step" else float)
        stages = list(map(itemgetter("stages"), chunk))
        for name in set().union(*stages):
            column = np.fromiter(map(dict.get, stages, repeat(name), repeat(0.0)), float)
            self._stages[name].append((self.rows, column))
        if len(self._stages) > MOST_STAGES:
            raise UnreadableError(f"The timings have over {MOST_STAGES} different stages.")
        groups = list(map(itemgetter("groups"), chunk))
        flat = itertools.chain.from_iterable
        self._keep("groups", map(len, groups), np.int64)
        self._keep("group", map(self._group_numbers.__getitem__, flat(groups)), np.int64)
        self._keep("in group", flat(map(dict.values, groups)), float)
        self.rows += len(chunk)

    def whole(self, name: str, dtype: type) -> NDArray[Any]:
        return np.concatenate([np.zeros(0, dtype), *self._pieces[name]])

    def stages(self) -> dict[str, Floats]:
        columns: dict[str, Floats] = {name: np.zeros(self.rows) for name in self._stages}
        for name, column in columns.items():
            for start, piece in self._stages[name]:
                column[start : start + len(piece)] = piece
        return columns

    def _keep(self, name: str, values: Iterable[float], dtype: type) -> None:
        self._pieces[name].append(np.fromiter(values, dtype))


def _rows_that_count(processes: list[Process], process: Ints, step: Ints) -> Ints:
    """The last try at each step, and nothing of a process from where its successor took over."""
    first = np.full(len(processes), np.iinfo(np.int64).max)
    last = np.zeros(len(processes), np.int64)
    np.minimum.at(first, process, step)
    np.maximum.at(last, process, step)
    successors: dict[tuple[int, int], int] = {}
    for number in sorted(range(len(processes)), key=lambda number: -processes[number].start):
        place = processes[number].cell, processes[number].rank
        # If its steps are all later, then it is the clocks that are out of order.
        if (successor := successors.get(place)) is not None and first[number] <= last[successor]:
            last[number] = min(last[number], first[successor] - 1)
        if last[number] >= first[number]:
            successors[place] = number
    rows = np.lexsort((process, step))
    process, step = process[rows], step[rows]
    is_last_try = np.ones(len(rows), bool)
    is_last_try[:-1] = (process[1:] != process[:-1]) | (step[1:] != step[:-1])
    return np.extract(is_last_try & (step <= last[process]), rows)


def _split_communication(
    stages: dict[str, Floats], columns: _Columns, step: Ints, rows: Ints
) -> None:
    """Split the time in collectives into communication and waiting.

    A group's collectives needed no longer than its quickest member spent in them.
    """
    row = np.repeat(np.arange(columns.rows), columns.whole("groups", np.int64))
    counts = np.zeros(columns.rows, bool)
    counts[rows] = True
    if not (kept := counts[row]).any():
        return
    group, spent = columns.whole("group", np.int64)[kept], columns.whole("in group", float)[kept]
    row = row[kept]
    position = np.zeros(columns.rows, np.int64)
    position[rows] = np.cumsum(np.diff(step[rows], prepend=step[rows[0]]) > 0)
    meeting = position[row] * (group.max() + 1) + group
    if meeting.max() > 4 * len(meeting):
        meeting = np.unique(meeting, return_inverse=True)[1]
    least = np.full(meeting.max() + 1, np.inf)
    np.minimum.at(least, meeting, spent)
    for name, seconds in ((COMMUNICATION, least[meeting]), (WAITING, spent - least[meeting])):
        stages[name] = np.add(stages.get(name, 0.0), np.bincount(row, seconds, columns.rows))
