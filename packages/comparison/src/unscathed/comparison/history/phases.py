"""One phase's events, read from disk and put in order."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from unscathed.core.errors import UnreadableError
from unscathed.core.files import json_lines
from unscathed.core.record.base import Side, first_problem, require_known_format
from unscathed.core.record.events import EVENT, EXECUTION_FILE, AnyEvent, Begin, End, Event, Process
from unscathed.core.record.plan import PlannedPhase
from unscathed.core.text import plural

E = TypeVar("E", bound=Event)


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

    def of_type(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]


def read_phase(run: Path, side: Side, plan: PlannedPhase) -> PhaseRecord:
    folder = run / side / plan.name
    if not folder.exists():
        return PhaseRecord(side, plan, folder, [], None)
    events = [event for path in sorted(folder.glob("events/*.jsonl")) for event in _read(path)]
    events.sort(key=lambda event: event.seq)
    hole = _find_hole(events, side, plan.name)
    return PhaseRecord(side, plan, folder, events, hole and f"{side}/{plan.name} {hole}")


def read_ending(folder: Path) -> End | None:
    """How the phase in `folder` ended, without reading its ranks' events."""
    path = folder / "events" / f"{EXECUTION_FILE}.jsonl"
    return next((e for e in _read(path) if isinstance(e, End)), None) if path.exists() else None


def _find_hole(events: list[AnyEvent], side: Side, phase: str) -> str | None:
    if not events:
        return "has an empty record"
    numbers = {event.seq for event in events}
    if len(numbers) < len(events):
        return "holds events of more than one run"
    if lost := events[-1].seq + 1 - len(events):
        return f"lacks {plural(lost, 'event')} of {events[-1].seq + 1}: a file is missing or cut"
    if not isinstance(events[-1], End):
        return "has a record that stops before the job's end"
    begins = [(event.side, event.phase) for event in events if isinstance(event, Begin)]
    if begins != [(side, phase)]:
        return "holds the record of another side or phase"
    return None


def _read(path: Path) -> Iterator[AnyEvent]:
    for number, fields in json_lines(path):
        try:
            event = EVENT.validate_python(fields)
        except ValidationError as error:
            raise UnreadableError(f"{path}:{number} is damaged: {first_problem(error)}.") from None
        if isinstance(event, Process):
            require_known_format(event.format, path)
        yield event
