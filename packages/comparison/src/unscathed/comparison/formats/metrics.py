"""Logs of metrics, in which each value is tagged with its step, and other JSON."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from unscathed.comparison.formats import limits, log_records
from unscathed.comparison.formats.concealing import shown
from unscathed.comparison.formats.contents import Contents, Entry, Value, in_format, trait
from unscathed.comparison.formats.errors import Damaged, blaming
from unscathed.comparison.formats.flatten import Elements, Fields, flatten
from unscathed.comparison.formats.log_records import INDEX, NUMBER, REMARKS, Record, folded
from unscathed.comparison.formats.sources import Source, open_source
from unscathed.core.text import brief, listing

# The first of these that a log has is its step.
STEP_KEYS = (
    *("step", "global_step", "train/step", "train/global_step", "trainer/global_step"),
    *("_step", "iteration", "iter"),
)

# Where Hugging Face's trainer_state.json keeps its log.
_HISTORY = "log_history"
_SIZE_LIMIT = 1 << 30
SEARCHED_FOR_STEP = 1 << 18
_NO_STEP = -1
_NULL = Value("float", "nan")


def may_be_log(source: Source) -> bool:
    head = source.whole().head(1024)
    # UTF-16 passes, so that it is refused by name.
    return bool(head) and (head.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" not in head)


def names_a_step(names: Iterable[str], step_key: str | None) -> bool:
    return not set(_keys(step_key)).isdisjoint(map(folded, names))


def starts_as_log(source: Source, step_key: str | None) -> bool:
    """Tells a log from a folder's other text, which may be a large data set."""
    if not may_be_log(source):
        return False
    head, keys = source.whole().head(SEARCHED_FOR_STEP), _keys(step_key)
    # Up to the first byte that is no text, since the head may end within a character.
    text = head.decode("utf-8-sig", "replace").partition("\ufffd")[0]
    with contextlib.suppress(Damaged, RecursionError):
        for place, values in log_records.records_in_text(_with_newlines(text), keys):
            if any(_step(values, key, place) != _NO_STEP for key in keys):
                return True
    return False


def read_text(source: Source, step_key: str | None) -> Contents:
    """A log, or else a JSON document, whose values are named as a checkpoint's are."""
    text = _text(source)
    document = log_records.json_document(text)
    if document is None:
        if source.path.lower().endswith(".json") and not log_records.is_json_lines(text):
            raise Damaged("is cut or damaged: it is not valid JSON")
    elif not _is_log(document, "\n" not in text.strip(), step_key):
        return in_format("json", _values(document, source.size))
    try:
        contents = _log_contents(source, text, document, step_key)
    except Damaged:
        # A vocabulary on one line may well have the words "step" and "Step".
        if not isinstance(document, Fields) or _array_in(document):
            raise
        return in_format("json", _values(document, source.size))
    if isinstance(document, Fields) and _array_in(document):
        rest = Fields([pair for pair in document.pairs if pair[0] != _HISTORY])
        contents.entries += _values(rest, source.size)
    return contents


def read_metrics(source: Source, step_key: str | None) -> Contents:
    text = _text(source)
    contents = _log_contents(source, text, document := log_records.json_document(text), step_key)
    if isinstance(document, Fields) and _array_in(document) and len(dict(document.pairs)) > 1:
        contents.warnings.append(f"Not compared, in {source.path}: all but its {_HISTORY}.")
    contents.set_traits_apart()
    return contents


def read_log(path: str, step_key: str | None) -> Contents:
    with blaming(path):
        return read_metrics(open_source(path), step_key)


def _is_log(document: Any, on_one_line: bool, step_key: str | None) -> bool:
    records = _array_in(document) or [document] * on_one_line
    return all(isinstance(record, Fields) for record in records) and any(
        names_a_step(dict(record.pairs), step_key) for record in records
    )


def _array_in(document: Any) -> list[Any]:
    found = dict(document.pairs).get(_HISTORY) if isinstance(document, Fields) else document
    return found if isinstance(found, list) else []


def _values(document: Any, size: int) -> list[Entry]:
    return flatten(
        document, lambda node: Elements(node) if type(node) is list else node, size, with_paths=True
    )


def _log_contents(source: Source, text: str, document: Any, step_key: str | None) -> Contents:
    if array := _array_in(document):
        records = log_records.records_in_array(array, source.size)
    elif isinstance(document, Fields) and not log_records.is_json_lines(text):
        records = log_records.records_in_array([document], source.size)
    else:
        records = log_records.records_in_text(text, _keys(step_key))
    contents = _by_step(list(_within_limit(records, source.size)), source.path, step_key)
    contents.dialect = "JSON" if array else log_records.dialect_of(text)
    return contents


def _within_limit(records: Iterable[Record], size: int) -> Iterator[Record]:
    characters = 0
    for record in records:
        characters += sum(len(name) for name, _ in record[1])
        limits.NAMES.require(characters, size)
        yield record


def _by_step(records: list[Record], path: str, step_key: str | None) -> Contents:
    names = {folded(name) for _, values in records for name, value in values if value != _NULL}
    if not (key := next((key for key in _keys(step_key) if key in names), None)):
        wanted = repr(step_key) if step_key else listing(STEP_KEYS, "or")
        raise Damaged(f"is not a tensor file, nor a log of metrics with values under {wanted}")
    logged: defaultdict[tuple[str, int], list[Value]] = defaultdict(list)
    steps: dict[int, str] = {}
    beside: list[Entry] = []
    for place, values in records:
        if place == REMARKS:
            beside.append(trait(*values[0]))
            continue
        steps.setdefault(step := _step(values, key, place), place)
        for name, value in values:
            if name == INDEX:
                beside.append(trait(name, value, (("step", str(step)),)))
            elif folded(name) != key:
                logged[name, step].append(value)
    records.clear()
    if not logged:
        raise Damaged("holds steps, but no values")
    # A step that only one side reached must show, even if nothing was logged in it.
    for step in steps.keys() - {step for _, step in logged} - {_NO_STEP}:
        logged["step", step].append(Value("nothing", "no values"))
    entries = (entry for at, values in logged.items() for entry in _entries(*at, values))
    contents = in_format("log", [*entries, *beside])
    contents.caseless = True
    if _NO_STEP in steps:
        first = steps[_NO_STEP].capitalize()
        contents.warnings.append(f"{first} of {path} has no step. Such values are paired in order.")
    return contents


def _entries(name: str, step: int, values: list[Value]) -> Iterator[Entry]:
    tags = (("step", "none" if step == _NO_STEP else str(step)),)
    # A step that is redone after a resume is logged again. That is no difference if it repeats.
    if step != _NO_STEP and all(value == values[0] for value in values):
        yield Entry(name, values[0], tags)
    else:
        yield from (Entry(name, value, (*tags, ("n", str(n)))) for n, value in enumerate(values))


def _text(source: Source) -> str:
    if source.size > _SIZE_LIMIT:
        raise Damaged(f"is not a tensor file, and is over the {_SIZE_LIMIT >> 30} GiB of a log")
    try:
        return _with_newlines(str(source.memory(), "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise Damaged(f"is not a tensor file, nor text in UTF-8 (byte {error.start:,})") from None


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _keys(step_key: str | None) -> tuple[str, ...]:
    return (folded(step_key),) if step_key else STEP_KEYS


def _step(values: list[tuple[str, Value]], key: str, place: str) -> int:
    texts = {value.text for name, value in values if folded(name) == key and value != _NULL}
    if not texts:
        return _NO_STEP
    text = (given := " and ".join(sorted(texts))).strip("' ")
    if NUMBER.fullmatch(text) and float(text).is_integer() and 0 <= float(text) < 1 << 53:
        return int(float(text))
    raise Damaged(
        f"has the step {brief(shown(key, Value('list', given)))} on {place}, which is not a count"
    )
