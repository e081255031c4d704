"""One phase's events, read from disk and put in order."""

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from unscathed.core.errors import UnreadableError
from unscathed.core.record.base import Side, first_problem, require_known_format
from unscathed.core.record.events import EVENT, EXECUTION_FILE, AnyEvent, Begin, End, Event, Process
from unscathed.core.record.plan import PlannedPhase
from unscathed.core.text import plural

E = TypeVar("E", bound=Event)

_LINE_LIMIT = 256 << 20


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
    try:
        with path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LINE_LIMIT), b""), 1):
                if len(line) == _LINE_LIMIT:
                    raise UnreadableError(f"{path}:{number} is over {_LINE_LIMIT >> 20} MiB long.")
                if event := _parse(line.removeprefix(codecs.BOM_UTF8), path, number):
                    yield event
    except OSError as error:
        raise UnreadableError(f"Cannot read {path}: {error.strerror}.") from None


def _parse(line: bytes, path: Path, number: int) -> AnyEvent | None:
    if not line.strip():
        return None
    try:
        # The standard parser, because a name may hold a lone surrogate, which pydantic's refuses.
        event = EVENT.validate_python(json.loads(line.decode()))
    except ValidationError as error:
        raise UnreadableError(f"{path}:{number} is damaged: {first_problem(error)}.") from None
    except (ValueError, RecursionError):
        # A writer that was killed leaves half a line. The sequence numbers show it as a hole.
        if not line.endswith(b"\n"):
            return None
        raise UnreadableError(f"{path}:{number} is not a line of JSON in UTF-8.") from None
    if isinstance(event, Process):
        require_known_format(event.format, path)
    return event
