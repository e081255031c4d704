"""One phase's events, read from disk and put in order."""

import functools
import itertools
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from unscathed.comparison.history.event_files import EventReader
from unscathed.core.record.base import Side
from unscathed.core.record.events import (
    EXECUTION_FILE,
    AnyEvent,
    Begin,
    End,
    Event,
    Evidence,
    Reached,
    Timings,
)
from unscathed.core.record.plan import PlannedPhase
from unscathed.core.text import plural

E = TypeVar("E", bound=Event | Evidence)

# What every rank sends in every step.
_ROUTINE = (Evidence, Timings, Reached)


@dataclass(frozen=True)
class PhaseRecord:
    side: Side
    plan: PlannedPhase
    folder: Path
    events: list[AnyEvent]
    # Why an event that is not here may have happened all the same. None if the record is whole.
    hole: str | None

    def __str__(self) -> str:
        return f"{self.side}/{self.plan.name}"

    @property
    def ran(self) -> bool:
        return bool(self.events or self.hole)

    @property
    def end(self) -> End | None:
        return next(iter(self.of_type(End)), None)

    def first_members(self, cells: int) -> set[int]:
        """Those that the plan has the phase begin with, in a job of `cells` cells."""
        planned = self.plan.first_cells if self.side == "target" else None
        return set(range(cells) if planned is None else planned)

    @functools.cached_property
    def outline(self) -> list[AnyEvent]:
        """The events but for the ranks' routine reports. Ask only once all events are in."""
        return [event for event in self.events if type(event) not in _ROUTINE]

    def of_type(self, kind: type[E]) -> list[E]:
        events = self.events if kind in _ROUTINE else self.outline
        return [event for event in events if type(event) is kind]


def read_phase(
    run: Path, side: Side, plan: PlannedPhase, reader: EventReader | None = None
) -> PhaseRecord:
    folder = run / side / plan.name
    if not folder.exists():
        return PhaseRecord(side, plan, folder, [], None)
    read = (reader or EventReader()).read
    events = [event for path in sorted(folder.glob("events/*.jsonl")) for event in read(path)]
    events.sort(key=operator.attrgetter("seq"))
    hole = _find_hole(events, side, plan.name)
    return PhaseRecord(side, plan, folder, events, hole and f"{side}/{plan.name} {hole}")


def read_ending(folder: Path) -> End | None:
    """How the phase in `folder` ended, without reading its ranks' events."""
    path = folder / "events" / f"{EXECUTION_FILE}.jsonl"
    events = EventReader().read(path) if path.exists() else ()
    return next((event for event in events if isinstance(event, End)), None)


def _find_hole(events: list[AnyEvent], side: Side, phase: str) -> str | None:
    if not events:
        return "has an empty record"
    if any(before.seq == event.seq for before, event in itertools.pairwise(events)):
        return "holds events of more than one run"
    if lost := events[-1].seq + 1 - len(events):
        return f"lacks {plural(lost, 'event')} of {events[-1].seq + 1}: a file is missing or cut"
    if not isinstance(events[-1], End):
        return "has a record that stops before the job's end"
    begins = [(event.side, event.phase) for event in events if type(event) is Begin]
    if begins != [(side, phase)]:
        return "holds the record of another side or phase"
    return None
