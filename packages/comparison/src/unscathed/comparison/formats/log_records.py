"""The records in a log's text, which is JSON Lines, a JSON array or CSV."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from unscathed.comparison.formats import limits
from unscathed.comparison.formats.contents import Value
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.flatten import Elements, Fields, flatten

NUMBER = re.compile(r"[+-]?(([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|nan|inf(inity)?)", re.I)

REMARKS = "__remarks__"
"""The name of a log's comments, and of the lines above its header."""
INDEX = "__index__"
"""The name of a first column of numbers with no heading, if they do not just count the rows."""

_COMMENT = ("#", "//")
_HEADER_SEARCHED = 20
_DIALECT_SEARCHED = 1 << 16
_COMMA_NUMBER = re.compile(r"[+-]?[0-9]+,[0-9]+(e[+-]?[0-9]+)?", re.I)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_LONG_INTEGER = re.compile(r"[+-]?[0-9]{16,100}")
_LONG_HASH = re.compile(r"[0-9]{16,}(e[0-9]+)?", re.I)

Record = tuple[str, list[tuple[str, Value]]]
"""Where it is, such as `line 3`, and the values there."""


def folded(name: str) -> str:
    return name.strip().casefold().replace(" ", "_")


def json_document(text: str) -> Any:
    """The one JSON value that `text` is, with Fields for its objects. Otherwise None."""
    try:
        return json.loads(text, object_pairs_hook=Fields)
    except ValueError:
        return None


def is_json_lines(text: str) -> bool:
    _, first = next(_lines(text), (0, ""))
    return first.startswith("{") and first.endswith("}")


def dialect_of(text: str) -> str:
    head = text[:_DIALECT_SEARCHED]
    _, first = next(_lines(head), (0, ""))
    return "JSON Lines" if first.startswith("{") else "TSV" if "\t" in head else "CSV"


def records_in_text(text: str, step_keys: Iterable[str]) -> Iterator[Record]:
    _, first = next(_lines(text), (0, ""))
    return _json_lines(text) if first.startswith("{") else _csv_records(text, step_keys)


def records_in_array(array: list[Any], size: int) -> Iterator[Record]:
    return (_record(f"record {number}", node, size) for number, node in enumerate(array, 1))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        # Files that are joined end to end bring their byte-order marks along.
        if (line := line.strip().removeprefix("\ufeff")) and not line.startswith(_COMMENT):
            yield number, line


def _remarks(lines: Iterable[str]) -> Iterator[Record]:
    if text := "\n".join(lines):
        yield REMARKS, [(REMARKS, Value("text", text))]


def _json_lines(text: str) -> Iterator[Record]:
    lines = (line.strip().removeprefix("\ufeff") for line in text.split("\n"))
    yield from _remarks(line for line in lines if line.startswith(_COMMENT))
    for number, line in _lines(text):
        try:
            node = json.loads(line, object_pairs_hook=Fields)
        except ValueError as error:
            cause = getattr(error, "msg", "a number is too long")
            raise Damaged(f"is cut or damaged: line {number} is not JSON ({cause})") from None
        yield _record(f"line {number}", node, len(line))


def _record(place: str, node: Any, size: int) -> Record:
    if not isinstance(node, Fields):
        raise Damaged(f"has something other than a JSON object on {place}")
    entries = flatten(_with_numbers(node, 0), lambda node: node, size)
    return place, [(e.name, e.item) for e in entries if isinstance(e.item, Value) and e.since == 1]


def _with_numbers(node: Any, depth: int) -> Any:
    if depth > limits.NESTING:
        raise Damaged(limits.TOO_DEEP)
    if isinstance(node, Fields):
        return Fields([(key, _with_numbers(value, depth + 1)) for key, value in node.pairs])
    if isinstance(node, list):
        return Elements([_with_numbers(value, depth + 1) for value in node])
    return _number(node) if type(node) in (int, float, type(None)) else node


def _number(number: int | float | None) -> Value:
    """A log's number as a float, since 1 equals 1.0 there and null is how JSON writes NaN."""
    if type(number) is int and abs(number) > 1 << 53:
        return Value.of(number)
    return Value.of(math.nan if number is None else float(number))


def _csv_records(text: str, step_keys: Iterable[str]) -> Iterator[Record]:
    lines = text.split("\n")
    # The header is the first row to name the step. A title may stand above it.
    starts = [at for at, line in enumerate(lines) if line.strip(" \t,;")][:_HEADER_SEARCHED]
    for start in starts:
        for delimiter in ",;\t|":
            rows = _rows(lines[start], delimiter, start)
            header = [name for _, row in rows for name in row]
            if len(header) > 1 and not set(step_keys).isdisjoint(map(folded, header)):
                body = list(_rows("\n".join(lines[start + 1 :]), delimiter, start + 1))
                # A spreadsheet pads a title with empty cells.
                above = (row for line in lines[:start] for _, row in _rows(line, delimiter, 0))
                yield from _remarks(",".join(row).rstrip(",") for row in above)
                yield from _table(header, body)
                return


def _rows(text: str, delimiter: str, lines_before: int) -> Iterator[tuple[int, list[str]]]:
    if has_quotes := '"' in text:
        text = _without_padding(text, delimiter)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter)
    try:
        for row in reader:
            if any(cells := row if has_quotes else [cell.strip() for cell in row]):
                yield lines_before + reader.line_num, cells
    except csv.Error as error:
        raise Damaged(f"is not CSV on line {lines_before + reader.line_num}: {error}") from None


def _without_padding(text: str, delimiter: str) -> str:
    """Strip the white space outside quotes. `csv` would not tell which cells were quoted."""
    end = rf"{re.escape(delimiter)}\n"
    cell = rf'(?<![^{end}])[^\S{end}]*("[^"]*(?:""[^"]*)*")?([^{end}]*)'
    return re.sub(cell, lambda match: (match[1] or "") + match[2].rstrip(), text)


def _table(header: list[str], rows: list[tuple[int, list[str]]]) -> Iterator[Record]:
    commas = [(n, cell) for n, row in rows for cell in row if _COMMA_NUMBER.fullmatch(cell)]
    if commas and all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas):
        line, cell = commas[0]
        raise Damaged(f"has {cell} on line {line}: is that a decimal comma? Write it without one")
    # A resumed job may write the header again.
    rows = [(line, row) for line, row in rows if row != header]
    names = [name or f"column_{number}" for number, name in enumerate(header, 1)]
    # pandas numbers the rows in a first column with no heading.
    first = 0
    if not header[0] and all(row[0].isdigit() for _, row in rows):
        names[0] = INDEX
        first = int(all(row[0] == str(number) for number, (_, row) in enumerate(rows)))
    for line, row in rows:
        if any(row[len(header) :]):
            raise Damaged(f"has {len(row)} cells on line {line}, under {len(header)} headings")
        # An empty cell was not logged.
        cells = list(zip(names, row, strict=False))[first:]
        yield f"line {line}", [(name, _cell(cell)) for name, cell in cells if cell]


def _cell(text: str) -> Value:
    number = text.replace(",", ".") if _COMMA_NUMBER.fullmatch(text) else text
    if _LONG_INTEGER.fullmatch(number):
        return _number(int(number))
    if (match := NUMBER.fullmatch(number)) and not _LONG_HASH.fullmatch(number):
        # What no float can hold, such as the hash 1234e567, stays text.
        digits = (match[2] or "").strip("0.")
        if not digits or 0 < abs(float(number)) < math.inf:
            return _number(float(number))
    if text.lower() == "null":
        return _number(None)
    return Value.of({"true": True, "false": False}.get(text.lower(), text))
