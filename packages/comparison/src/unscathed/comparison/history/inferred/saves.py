"""Which of a job's file events are saves of a checkpoint."""

import bisect
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from unscathed.comparison.history.inferred.processes import FileEvent, ProcessRecord
from unscathed.comparison.history.inferred.trial import Start, Trial, position_at
from unscathed.core.text import template

_NUMBERS = re.compile(r"[0-9]+")


@dataclass
class Save:
    """What the job did to its files between two updates, on all ranks."""

    position: int
    events: list[tuple[int, FileEvent]] = field(default_factory=list)
    """Each with its cell."""

    @property
    def is_binary(self) -> bool:
        return any(event.binary for _, event in self.events)

    @property
    def in_background(self) -> bool:
        return self.position > 0 and any(not event.position for _, event in self.events)

    @property
    def writers(self) -> set[tuple[int, int]]:
        return {(cell, event.rank) for cell, event in self.events}

    @property
    def kinds(self) -> set[str]:
        """The names of what it writes, without their numbers."""
        return {template(e.path) for _, e in self.events if e.op in ("write", "rename", "link")}

    @property
    def name(self) -> str:
        events = [event for _, event in self.events]
        return ([event for event in events if event.binary] or events)[-1].path

    def final_name(self, written: FileEvent) -> str:
        """The name that a file has once this save has renamed it, or a folder above it."""
        name = written.path
        for _, event in self.events:
            if event.t > written.t and event.source and f"{name}/".startswith(f"{event.source}/"):
                name = event.path + name.removeprefix(event.source)
        return name


def templates_read(trials: Iterable[Trial]) -> set[str]:
    """The kinds of file that a restart has read."""
    paths: set[str] = set()
    for trial in trials:
        paths.update(
            trial.log.read_back,
            *(process.reads for process in trial.processes if process.generation),
        )
    return set(map(template, paths))


def is_read(path: str, read_back: Collection[str]) -> bool:
    """Whether a restart has read a file of this kind, or one in a folder of this kind."""
    return any(f"{read}/".startswith(f"{template(path)}/") for read in read_back)


def saves_of(trial: Trial, start: Start) -> list[Save]:
    """By the positions of `start`'s own processes. Position 0 holds what came before any update."""
    first = next(iter(start.values()))
    saves: dict[int, Save] = {}
    for process in trial.processes:
        if process.generation != first.generation or (
            process.updates and process is not start.get(process.place)
        ):
            continue
        for event, position in _positions(process, start.get(process.place, first)):
            saves.setdefault(position, Save(position)).events.append((process.cell, event))
    return [saves[position] for position in sorted(saves)]


def _positions(process: ProcessRecord, trainer: ProcessRecord) -> list[tuple[FileEvent, int]]:
    """Each change with the position of its save, which in the background may last for steps."""
    events = [event for event in process.files if event.op != "append"]
    numbers, begun, written = _numbers_of_saves(events), dict[int, int](), set[str]()
    placed: list[tuple[FileEvent, int]] = []
    removals, made_at = [], dict[str, int]()
    for event in events:
        if event.position is not None and process.updates:
            placed.append((event, event.position))
        elif (position := position_at(trainer, event.t)) and event.op == "remove":
            removals.append((event, position))
        else:
            # A rename ends the save that has made its source, however late that is.
            position = made_at.pop(event.source or "", position)
            # The files of one save have a number in common.
            if position and (number := numbers.get(event.path)) is not None:
                if event.op == "write" and event.path in written:
                    begun[number] = position
                position = begun.setdefault(number, position)
            written.update([event.path] * (event.op == "write"))
            if not event.source:
                made_at[event.path] = position
            placed.append((event, position))
    # What is removed has an older save's number. It belongs to the change that is nearest in time.
    others = [pair for pair in placed if pair[1]]
    for event, position in removals:
        at = bisect.bisect(others, event.t, key=lambda pair: pair[0].t)
        near = [(abs(other.t - event.t), its) for other, its in others[max(at - 1, 0) : at + 1]]
        placed.append((event, min(near)[1] if near else position))
    return sorted(placed, key=lambda pair: pair[0].t)


def _numbers_of_saves(events: list[FileEvent]) -> dict[str, int]:
    """For each path, its first number that others like it differ in: the 4 of gpt2/step4.pt."""
    alike = defaultdict[str, dict[str, list[int]]](dict)
    for path in (event.path for event in events):
        alike[template(path)][path] = [int(number[:100]) for number in _NUMBERS.findall(path)]
    found: dict[str, int] = {}
    for paths in alike.values():
        columns = enumerate(zip(*paths.values(), strict=False))
        at = next((at for at, column in columns if len(set(column)) > 1), 0)
        found |= {path: numbers[at] for path, numbers in paths.items() if numbers}
    return found


def resume_events(trial: Trial, generation: int) -> list[tuple[int, FileEvent]]:
    """What that start read and changed before its first update, each with its cell."""
    processes = [process for process in trial.processes if process.generation == generation]
    trained = min((p.updates[0].t for p in processes if p.updates), default=float("inf"))
    events = []
    for process in processes:
        events += [(process.cell, e) for e in process.files if e.t < trained and e.op != "append"]
        for nth, path in enumerate(process.reads if not process.read_after else ()):
            read = FileEvent(process.times[0], "read", path, process.rank, 0, nth)
            events.append((process.cell, read))
    return sorted(events, key=lambda pair: pair[1].t)
