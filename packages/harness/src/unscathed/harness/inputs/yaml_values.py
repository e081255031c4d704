"""Parsing YAML or JSON into strings, lists and dicts that know their line.

Every scalar stays the text that was typed, so `010` and `no` do too. No message quotes a value.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from unscathed.core.errors import UsageError
from unscathed.core.secrets import looks_like_a_token, mask

_NESTING = 16
_HARMLESS_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|seq|map)")


class LineError(Exception):
    """A mistake in a file, and the line that has it."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


@contextlib.contextmanager
def on_line(line: int) -> Iterator[None]:
    """Give that line to a UsageError."""
    try:
        yield
    except UsageError as error:
        raise LineError(line, str(error)) from None


class Scalar(str):
    """A single value, and how it was written."""

    line: int
    # The quote, `|` or `>` that it was written with. Empty for none.
    style = ""
    # Whether YAML has joined several lines to make it.
    is_folded = False
    is_null = False


class Items(list[Any]):
    """A list. Its line is that of its key, if it has one."""

    def __init__(self, line: int, items: Any = ()) -> None:
        super().__init__(items)
        self.line = line


class Fields(dict[Any, Any]):
    """A mapping. Its line is that of its key, if it has one."""

    def __init__(self, line: int, pairs: Any = ()) -> None:
        super().__init__(pairs)
        self.line = line
        # The keys that came through `<<`, which the others override.
        self.merged: set[str] = set()


class Parser(yaml.BaseLoader):
    """Builds the values from PyYAML's events, within limits. Raises LineError or YAMLError."""

    most_values, most_characters = 100_000, 1_000_000
    get_event: Callable[[], Any]
    peek_event: Callable[[], Any]

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._values = self._characters = 0
        # Each one's value, and how many values and characters that holds.
        self._anchors: dict[str, tuple[Any, int, int]] = {}

    def document(self) -> Any:
        """The file's one document, or None if it is empty."""
        try:
            self.get_event()  # The start of the stream.
            if isinstance(self.get_event(), yaml.StreamEndEvent):
                return None
            root = self._value(depth=1)
            self.get_event()  # The end of the document.
            if isinstance(event := self.get_event(), yaml.DocumentStartEvent):
                raise LineError(_line(event), "a second document begins here. Keep one in a file.")
            return root
        except (ValueError, OverflowError):
            raise LineError(self.line + 1, "an escape here is no Unicode character.") from None

    def scan_to_next_token(self) -> None:
        """PyYAML refuses tabs even where they are no YAML indentation, as in JSON."""
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.forward()
            super().scan_to_next_token()

    def _value(self, depth: int, key_line: int | None = None) -> Any:
        event = self.get_event()
        line = _line(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise LineError(line, "this alias has no anchor. Quote a value that begins with *.")
            value, values, characters = self._anchors[event.anchor]
            self._count(line, values, characters)
            return value
        if event.tag and not _HARMLESS_TAG.fullmatch(event.tag):
            raise LineError(line, "YAML tags are not read. Quote a value that begins with !.")
        if depth > _NESTING:
            raise LineError(line, f"this is nested deeper than the limit of {_NESTING}.")
        values, characters = self._values, self._characters
        self._count(line, 1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = Items(key_line or line)
            while not self.check_event(yaml.SequenceEndEvent):
                value.append(self._value(depth + 1))
            self.get_event()
        else:
            value = self._mapping(event, depth, key_line or line)
        if event.anchor:
            if value == "" and value.is_null:
                raise LineError(line, "this anchor has no value. Quote a value that begins with &.")
            size = self._values - values, self._characters - characters
            self._anchors[event.anchor] = (value, *size)
        return value

    def _mapping(self, start: Any, depth: int, line: int) -> Fields | Scalar:
        fields, names = Fields(line), set()
        while not self.check_event(yaml.MappingEndEvent):
            if not isinstance(key := self._value(depth + 1), Scalar):
                raise LineError(key.line, "a key should be a single value.")
            if key.strip() in names:
                raise LineError(key.line, f"{named(key)} is given twice.")
            names.add(key.strip())
            fields[key] = self._value(depth + 1, key.line)
        # YAML reads a bare {out} as a mapping with one key and no value.
        if list(fields.values()) == [""]:
            braced = Scalar(f"{{{next(iter(fields))}}}")
            if _source(start, self.peek_event()).replace(" ", "") == braced:
                self.get_event()
                braced.line = _line(start)
                return braced
        self.get_event()
        merged = fields.pop("<<", Items(line))
        for other in merged if isinstance(merged, Items) else [merged]:
            if not isinstance(other, Fields):
                raise LineError(other.line, "`<<` takes a mapping, or a list of mappings.")
            fields.merged |= other.keys() - fields.keys()
            fields.update({key: value for key, value in other.items() if key not in fields})
        return fields

    def _count(self, line: int, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > self.most_values or self._characters > self.most_characters:
            raise LineError(
                line,
                f"with its aliases written out, the file is over the limit of "
                f"{self.most_values:,} values or {self.most_characters:,} characters.",
            )


def named(key: str) -> str:
    """A key as a message may show it. After a slip in the syntax, it may be a command's secret."""
    is_plain = re.fullmatch(r"[\w -]{1,40}", key) and mask(key) == key
    return f"`{key}`" if is_plain and not looks_like_a_token(key) else "this key"


def _scalar(event: Any) -> Scalar:
    style, source = event.style or "", _source(event, event)
    if style in ("|", ">"):
        source = source.partition("\n")[2]
    is_folded = style != "|" and "\n" in source.strip()
    text = _with_continued_lines(event.value, source, style) if is_folded else event.value
    try:
        # JSON escapes an emoji as two surrogates, which PyYAML leaves apart.
        scalar = Scalar(text.encode("utf-16", "surrogatepass").decode("utf-16"))
    except UnicodeError:
        raise LineError(_line(event), "an escape here is half of a surrogate pair.") from None
    if "\0" in scalar:
        raise LineError(_line(event), "a value cannot hold a NUL character.")
    scalar.line, scalar.style, scalar.is_folded = _line(event), style, is_folded
    scalar.is_null = not style and not event.tag and text.lower() in ("", "null", "~")
    return scalar


def _with_continued_lines(text: str, source: str, style: str) -> str:
    """Put back the line break after a backslash. Folded, it would read as an escaped space."""
    if style == '"':
        source = re.sub(r"(?s)\\(.)", lambda escape: "\\" if escape[1] == "\\" else "_", source)
    ends_a_line = iter(re.findall(r"\\+([ \t]*\n)?", source))
    # Outside a block the next line is indented, which parts two words.
    line_break = "\n" if style == ">" else "\n "

    def unfolded(run: re.Match[str]) -> str:
        is_continued = next(ends_a_line, "") and len(run[1]) % 2 and not run[2]
        return run[1] + line_break if is_continued else run[0]

    return re.sub(r"(\\+)[ \t]*(\n)?", unfolded, text)


def _source(first: Any, last: Any) -> str:
    source = first.start_mark.buffer[first.start_mark.pointer : last.end_mark.pointer]
    return re.sub(r"\r\n?", "\n", source)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
