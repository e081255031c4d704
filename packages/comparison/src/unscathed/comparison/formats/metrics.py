"""Logs of metrics, as JSON Lines or CSV. Each value is tagged with its step."""

import csv
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from unscathed.comparison.formats import limits
from unscathed.comparison.formats.contents import Contents, Entry, Value
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.flatten import Elements, Fields, flatten
from unscathed.comparison.formats.sources import Source
from unscathed.core.text import brief, decode, listing

# The first of these that a log has is its step.
STEP_KEYS = (
    *("step", "global_step", "train/step", "train/global_step", "trainer/global_step"),
    *("_step", "iteration", "iter"),
)

_SIZE_LIMIT = 1 << 30
_HEADER_SEARCHED = 20
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|nan|inf(inity)?)", re.I)
_COMMA_NUMBER = re.compile(r"[+-]?[0-9]+,[0-9]+(e[+-]?[0-9]+)?", re.I)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")

Record = tuple[int, list[tuple[str, Value]]]
"""A line's number, and the values on it."""


def may_be_log(source: Source) -> bool:
    head = source.whole().head(1024)
    return bool(head) and (head.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" not in head)


def is_json_lines(source: Source) -> bool:
    first = _text(source).lstrip().partition("\n")[0].strip()
    return first.startswith("{") and first.endswith("}")


def read_metrics(source: Source, step_key: str | None = None) -> Contents:
    text = _text(source)
    keys = (_folded(step_key),) if step_key else tuple(map(_folded, STEP_KEYS))
    is_json = text.lstrip().startswith("{")
    records = list(_json_records(text) if is_json else _csv_records(text, keys))
    names = {_folded(name) for _, values in records for name, _ in values}
    if not (key := next((key for key in keys if key in names), None)):
        wanted = repr(step_key) if step_key else listing(STEP_KEYS, "or")
        raise Damaged(f"is not a tensor file, nor a log of metrics with values under {wanted}")
    logged: defaultdict[tuple[str, int], list[Value]] = defaultdict(list)
    stepless = []
    for line, values in records:
        steps = [_step(value, line) for name, value in values if _folded(name) == key]
        if not steps:
            stepless.append(line)
        for name, value in values:
            if _folded(name) != key:
                logged[name, steps[0] if steps else -1].append(value)
    del records
    contents = Contents([entry for at, values in logged.items() for entry in _entries(*at, values)])
    contents.caseless = True
    if stepless:
        contents.warnings.append(
            f"Line {stepless[0]} of {source.path} has no step. Such lines are paired in order."
        )
    return contents


def _entries(name: str, step: int, values: list[Value]) -> Iterator[Entry]:
    tags = (("step", str(step) if step >= 0 else "none"),)
    # A step that is redone after a resume is logged again. That is no difference if it repeats.
    if all(value == values[0] for value in values):
        yield Entry(name, values[0], tags)
    else:
        yield from (Entry(name, value, (*tags, ("n", str(n)))) for n, value in enumerate(values))


def _text(source: Source) -> str:
    if source.size > _SIZE_LIMIT:
        raise Damaged(f"is not a tensor file, and is over the {_SIZE_LIMIT >> 30} GiB of a log")
    try:
        return decode(bytes(source.memory())).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise Damaged(f"is not a tensor file, nor text in UTF-8 (byte {error.start:,})") from None


def _folded(name: str) -> str:
    return name.strip().casefold().replace(" ", "_")


def _step(value: Value, line: int) -> int:
    text = value.text.strip("'")
    if _NUMBER.fullmatch(text) and float(text).is_integer() and 0 <= float(text) < 1 << 53:
        return int(float(text))
    raise Damaged(f"has the step {brief(value.text)} on line {line}, which is not a count")


def _number(number: int | float | None) -> Value:
    """1 and 1.0 are one number in a log, and null is how JSON writes NaN."""
    if type(number) is int and abs(number) > 1 << 53:
        return Value.of(number)
    return Value.of(math.nan if number is None else float(number))


def _json_records(text: str) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), 1):
        # Files that are joined end to end bring their byte-order marks along.
        if not (line := line.strip().removeprefix("\ufeff")):
            continue
        try:
            record = json.loads(line, object_pairs_hook=Fields)
        except ValueError as error:
            cause = getattr(error, "msg", "a number is too long")
            raise Damaged(f"is cut or damaged: line {number} is not JSON ({cause})") from None
        if not isinstance(record, Fields):
            raise Damaged(f"has something other than a JSON object on line {number}")
        entries = flatten(_with_numbers(record, 0), lambda node: node, None)
        yield number, [(e.name, e.item) for e in entries if isinstance(e.item, Value)]


def _with_numbers(node: Any, depth: int) -> Any:
    if depth > limits.NESTING:
        raise Damaged(f"is nested more than {limits.NESTING} deep, which is the limit")
    if isinstance(node, Fields):
        return Fields([(key, _with_numbers(value, depth + 1)) for key, value in node.pairs])
    if isinstance(node, list):
        return Elements([_with_numbers(value, depth + 1) for value in node])
    return _number(node) if type(node) in (int, float, type(None)) else node


def _csv_records(text: str, step_keys: Iterable[str]) -> Iterator[Record]:
    lines = text.split("\n")
    # The header is the first row to name the step. A title may stand above it.
    starts = [at for at, line in enumerate(lines) if line.strip(" \t,;")][:_HEADER_SEARCHED]
    for start in starts:
        for delimiter in ",;\t|":
            rows = _rows(lines[start], delimiter, start)
            header = [name.strip() for _, row in rows for name in row]
            if len(header) > 1 and not set(step_keys).isdisjoint(map(_folded, header)):
                body = list(_rows("\n".join(lines[start + 1 :]), delimiter, start + 1))
                yield from _table(header, body)
                return


def _rows(text: str, delimiter: str, lines_before: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield lines_before + reader.line_num, cells
    except csv.Error as error:
        raise Damaged(f"is not CSV on line {lines_before + reader.line_num}: {error}") from None


def _table(header: list[str], rows: list[tuple[int, list[str]]]) -> Iterator[Record]:
    commas = [(n, cell) for n, row in rows for cell in row if _COMMA_NUMBER.fullmatch(cell)]
    if commas and all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas):
        line, cell = commas[0]
        raise Damaged(f"has {cell} on line {line}: is that a decimal comma? Write it without one")
    for line, row in rows:
        # A resumed job may write the header again.
        if row == header:
            continue
        if any(row[len(header) :]):
            raise Damaged(f"has {len(row)} cells on line {line}, under {len(header)} headings")
        # An empty cell was not logged. A column without a heading numbers the rows.
        cells = zip(header, row, strict=False)
        yield line, [(name, _cell(cell)) for name, cell in cells if name and cell]


def _cell(text: str) -> Value:
    number = text.replace(",", ".") if _COMMA_NUMBER.fullmatch(text) else text
    if re.fullmatch(r"[+-]?[0-9]{16,100}", number):
        return _number(int(number))
    if _NUMBER.fullmatch(number):
        return _number(float(number))
    if text.lower() == "null":
        return _number(None)
    return Value.of({"true": True, "false": False}.get(text.lower(), text))
