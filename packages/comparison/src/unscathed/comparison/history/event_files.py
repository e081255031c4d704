"""Reading the files of events, so that what many ranks repeat is validated and kept only once."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from unscathed.core.errors import UnreadableError
from unscathed.core.files import numbered_lines, values_on
from unscathed.core.record.base import first_problem, require_known_format
from unscathed.core.record.events import EVENT, AnyEvent, Entry, Evidence

T = TypeVar("T")

_ENTRY = TypeAdapter(Entry)


class EventReader:
    """Replicas record the same entries, and so do the two sides of a run. Use one for them all."""

    def __init__(self) -> None:
        # By their exact text, so a damaged entry is never taken for a sound one.
        self._entries: dict[bytes, Entry] = {}
        self._values: dict[Any, Any] = {}

    def read(self, path: Path) -> Iterator[AnyEvent]:
        for number, line in numbered_lines(path):
            if evidence := self._usual_evidence(line):
                yield evidence
                continue
            for fields in values_on(line, f"{path}:{number}"):
                try:
                    event = EVENT.validate_python(fields)
                except ValidationError as error:
                    problem = first_problem(error)
                    raise UnreadableError(f"{path}:{number} is damaged: {problem}.") from None
                if event.event == "process":
                    require_known_format(event.format, path)
                yield event

    def _usual_evidence(self, line: bytes) -> Evidence | None:
        """Sound evidence as the collector writes it. Any other line is left to be read whole.

        The line is cut into its entries and the fields on either side. Each piece must be a JSON
        object in itself, so a cut inside a string or a nested value is noticed.
        """
        before, _, rest = line.partition(b',"entries":[{')
        entries, found, after = rest.partition(b'}],"samples":')
        if not found:
            return None
        with contextlib.suppress(ValueError):
            first, last = from_json(before + b"}"), from_json(b'{"samples":' + after)
            if not first or "entries" in last:
                return None
            event = EVENT.validate_python({**first, **last, "entries": ()})
            if isinstance(event, Evidence):
                known = self._entries.get
                event.entries = tuple([known(e) or self._new(e) for e in entries.split(b"},{")])
                event.shard = self._shared(event.shard)
                event.samples = self._shared(event.samples)
                event.metrics = self._shared(event.metrics)
                return event
        return None

    def _new(self, text: bytes) -> Entry:
        entry = self._entries[text] = _ENTRY.validate_python(from_json(b"{%b}" % text))
        object.__setattr__(entry, "shape", self._shared(entry.shape))
        return entry

    def _shared(self, value: T) -> T:
        shared: T = self._values.setdefault(value, value)
        return shared
