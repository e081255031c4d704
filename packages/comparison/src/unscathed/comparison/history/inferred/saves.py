"""Which of a job's file events are saves of a checkpoint."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from unscathed.comparison.history.inferred.processes import FileEvent
from unscathed.comparison.history.inferred.trial import Start, Trial, position_at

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
        return self.position > 0 and any(event.position is None for _, event in self.events)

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


def template(path: str) -> str:
    return _NUMBERS.sub("#", path)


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
        begun: dict[str, int] = {}
        for event in process.files:
            position = event.position
            if position is None:
                position = position_at(start.get(process.place, first), event.t)
                # A background save may last for several steps. Its files have one number in common.
                if position and (number := _NUMBERS.search(event.path)):
                    position = begun.setdefault(number[0].lstrip("0"), position)
            saves.setdefault(position, Save(position)).events.append((process.cell, event))
    return [saves[position] for position in sorted(saves)]
