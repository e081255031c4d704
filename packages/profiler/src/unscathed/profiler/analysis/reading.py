"""Records from the folder that a profiler wrote, or from the events of a run."""

import codecs
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal, cast

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict

from unscathed.core.errors import UnreadableError
from unscathed.core.record.base import first_problem, require_known_format
from unscathed.profiler.stages import EVENT, MOST_TIMERS, Record

_LINE_LIMIT = 256 << 20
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
    """Of a run, only the target's. Of one of its sides or phases, that one's."""
    if not folder.is_dir():
        raise UnreadableError(f"{folder} is not a folder. Give a run's, or one of timings.")
    patterns = ("target/*/events/*.jsonl", "*/events/*.jsonl", "events/*.jsonl", "cell*.jsonl")
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])


def read_records(paths: Iterable[Path]) -> Iterator[Record]:
    for path in paths:
        yield from Tail(path).read(is_final=True)


class Tail:
    """Goes on from where it has stopped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = self._lines = 0

    def read(self, *, is_final: bool = False) -> Iterator[Record]:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                while line := file.readline(_LINE_LIMIT):
                    if len(line) == _LINE_LIMIT:
                        raise UnreadableError(f"{self._path} has a line of over 256 MiB.")
                    if not (line.endswith(b"\n") or is_final):
                        return
                    self._offset, self._lines = self._offset + len(line), self._lines + 1
                    if record := self._parse(line):
                        yield record
        except OSError as error:
            raise UnreadableError(f"Cannot read {self._path}: {error.strerror}.") from None

    def _parse(self, line: bytes) -> Record | None:
        is_among_events = self._path.parent.name == "events"
        if is_among_events and _SIGN not in line:
            return None
        try:
            return cast(Record, _STORED.validate_json(line))
        except ValidationError:
            return self._parse_slowly(line.removeprefix(codecs.BOM_UTF8))

    def _parse_slowly(self, line: bytes) -> Record | None:
        """The standard parser takes a lone surrogate in a name, which pydantic's refuses."""
        where = f"{self._path}:{self._lines}"
        try:
            content = json.loads(line.decode()) if line.strip() else {"event": None}
            content = content if isinstance(content, dict) else {}
            if content.get("event", EVENT) != EVENT:
                return None
            require_known_format(content.get("format"), self._path)
            return cast(Record, _STORED.validate_python(content))
        except ValidationError as error:
            raise UnreadableError(f"{where} is damaged: {first_problem(error)}.") from None
        except (ValueError, RecursionError):
            # A writer that was killed leaves half a line.
            if not line.endswith(b"\n"):
                return None
            raise UnreadableError(f"{where} is not a line of JSON in UTF-8.") from None
