"""Records from the folder that a profiler wrote, or from the events of a run."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal, cast

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict

from unscathed.core.errors import UnreadableError
from unscathed.core.files import numbered_lines, values_on
from unscathed.core.record.base import first_problem, require_known_format
from unscathed.profiler.stages import EVENT, MOST_TIMERS, Record

_SIGN = f'"{EVENT}"'.encode()

_Count = Annotated[int, Field(ge=0, lt=1 << 62)]
_Amount = Annotated[float, Field(ge=0, le=1e30)]
_ByName = Annotated[dict[str, _Amount], Field(max_length=MOST_TIMERS)]


class _Timeline(TypedDict):
    names: list[str]
    marks: str
    laps: str


class _Stored(TypedDict):
    event: Literal["timings"]
    format: Literal[1]
    life: str
    cell: _Count
    rank: _Count
    shard: str
    step: _Count
    start: _Amount
    seconds: _Amount
    tokens: _Amount
    squares: _Amount
    stages: _ByName
    groups: _ByName
    dropped: dict[str, _Count]
    timeline: NotRequired[_Timeline]


_STORED = TypeAdapter(_Stored)


def files_in(folder: Path) -> list[Path]:
    """The files with timings in a profiler's folder, a side, a phase, or a run's target."""
    if not folder.is_dir():
        raise UnreadableError(f"{folder} is not a folder. Give a run's, or one of timings.")
    patterns = ("target/*/events/*.jsonl", "*/events/*.jsonl", "events/*.jsonl", "cell*.jsonl")
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])


def read_records(paths: Iterable[Path]) -> Iterator[Record]:
    for path in paths:
        yield from Tail(path).read(is_final=True)


class Tail:
    """Reads a growing file, each time from where it has stopped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = self._lines = 0

    def read(self, *, is_final: bool = False) -> Iterator[Record]:
        for number, line in numbered_lines(self._path, self._offset, self._lines):
            if not (line.endswith(b"\n") or is_final):
                return
            self._offset, self._lines = self._offset + len(line), number
            if record := self._parse(line):
                yield record

    def _parse(self, line: bytes) -> Record | None:
        is_among_events = self._path.parent.name == "events"
        if is_among_events and _SIGN not in line:
            return None
        try:
            return cast(Record, _STORED.validate_json(line))
        except ValidationError:
            return self._parse_slowly(line)

    def _parse_slowly(self, line: bytes) -> Record | None:
        """Parse with the standard library, which takes a byte-order mark or a lone surrogate."""
        where = f"{self._path}:{self._lines}"
        for value in values_on(line, where):
            content = value if isinstance(value, dict) else {}
            if content.get("event", EVENT) == EVENT:
                require_known_format(content.get("format"), self._path)
                try:
                    return cast(Record, _STORED.validate_python(content))
                except ValidationError as error:
                    raise UnreadableError(f"{where} is damaged: {first_problem(error)}.") from None
        return None
