"""Reading a file that a job wrote as named values, which can be stored and compared."""

import functools
import gzip
import hashlib
import json
import os
import re
import shutil
import struct
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unscathed.comparison.formats.contents import Entry, Value, label
from unscathed.comparison.formats.reading import read
from unscathed.comparison.formats.sources import reading_files
from unscathed.comparison.formats.tensor import Tensor
from unscathed.comparison.history.inferred.values import mean_magnitude
from unscathed.core.errors import UnreadableError
from unscathed.core.secrets import digest_of_text, stored_value

# A larger text, or one with more values, is compared as a whole.
_LONGEST_TEXT, _MOST_VALUES, _LONGEST_VALUE = 64 << 20, 20_000, 100
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\b(?:nan|inf)\b", re.IGNORECASE)
_WORD = re.compile(r"[^\s,;=]+")
_LONG_INTEGER = re.compile(r"[0-9]{9,}")
_CLOSING_ROWS = 5
IN_OUT = " in {out}"
"""How a value ends that is a path in {out}."""
CLOSING = "closing row "
"""How the name of a number in one of a text's last rows begins. Next comes the row's form."""
WHOLE = "content"
"""The name of the one value of a file that is not read any further."""


@dataclass(frozen=True)
class FileReader:
    # Its path differs in every run.
    out: str
    salt: bytes
    mask: Callable[[str], str]
    measures_tensors: bool

    def fields_of(self, path: Path, text: str | None) -> dict[str, Any]:
        """The `values` and `magnitudes` of a file, a link or a distributed checkpoint."""
        if path.is_symlink():
            target = os.path.relpath(os.path.realpath(path), self.out)
            return {"values": {"link": digest_of_text(target, self.salt)}}
        if text is not None:
            values = dict(self._stored(_text_values(text)))
            values = values if len(values) <= _MOST_VALUES else _whole(path)
            return {"values": values | dict(self._stored(self._closing_values(text)))}
        if path.suffix == ".gz" and path.is_file():
            return self._unpacked_fields(path)
        try:
            with reading_files():
                return self._tensor_fields(read(str(path)).entries)
        except UnreadableError:
            return {"values": None if path.is_dir() else _whole(path)}

    def rows_of(self, rows: Counter[str]) -> dict[str, int]:
        """How many there are of each form, which is a row without its numbers."""
        forms = Counter[str]()
        for row, count in rows.items():
            forms[self._form(row)] += count
        return dict(forms)

    def _form(self, row: str) -> str:
        bare = " ".join(_NUMBER.sub("#", row.replace(self.out, "")).split())
        return digest_of_text(bare, self.salt)[-12:]

    def _closing_values(self, text: str) -> Iterator[tuple[str, str]]:
        """A log may end with a summary, whose line depends on how many rows were repeated."""
        for row in text.splitlines()[-_CLOSING_ROWS:] if _document(text) is None else ():
            for name, value in _words(row):
                if _NUMBER.fullmatch(value):
                    yield f"{CLOSING}{self._form(row.strip())}, {name}", value

    def _unpacked_fields(self, path: Path) -> dict[str, Any]:
        """Its header holds the time, so its bytes differ in every run."""
        with tempfile.TemporaryDirectory() as scratch:
            try:
                with (
                    gzip.open(path) as packed,
                    (plain := Path(scratch, path.stem)).open("wb") as file,
                ):
                    shutil.copyfileobj(packed, file)
            except (OSError, EOFError, zlib.error):
                return {"values": None}
            return self.fields_of(plain, text_of(plain))

    def _tensor_fields(self, entries: list[Entry]) -> dict[str, Any]:
        items = {label(e.name, e.tags): e.item for e in entries if e.role == "state"}
        plain = [(name, item.text) for name, item in items.items() if isinstance(item, Value)]
        values, magnitudes = {}, {}
        for name, item in items.items():
            if not isinstance(item, Tensor):
                continue
            if (number := _number_in(item)) is not None:
                # A checkpoint may turn a step count from a number into a tensor.
                plain.append((name, repr(number)))
                continue
            values[self.mask(name)] = f"{item.dtype}{list(item.shape)} {item.digest}"
            if self.measures_tensors and "float" in item.dtype:
                magnitudes[self.mask(name)] = mean_magnitude(item)
        return {"values": values | dict(self._stored(iter(plain))), "magnitudes": magnitudes}

    def _stored(self, values: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        for name, text in values:
            if self.out in text:
                path = digest_of_text(text.replace(self.out, ""), self.salt)
                yield self.mask(name), f"{path}{IN_OUT}"
                continue
            text = text.removesuffix(".0")
            is_long = len(text) > _LONGEST_VALUE or _LONG_INTEGER.fullmatch(text)
            store = digest_of_text if is_long else functools.partial(stored_value, name)
            yield self.mask(name), store(text, self.salt)


def text_of(path: Path) -> str | None:
    """None unless it is a file of text."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _LONGEST_TEXT:
        return None
    with path.open("rb") as file:
        head = file.read(512)
        is_binary = b"\0" in head or head.startswith(b"\x80")
        return None if is_binary else (head + file.read()).decode(errors="replace")


def whole_rows(path: Path, text: str | None) -> Counter[str] | None:
    """A text's whole lines, or the records of a TensorBoard log. None if it is neither."""
    if text is None:
        is_events = ".tfevents." in path.name and path.is_file()
        return Counter(_tensorboard_records(path)) if is_events else None
    if text.count("\n") > 1 and _document(text) is not None:
        return Counter()
    return Counter(row.strip() for row in text.split("\n")[:-1] if row.strip())


def _tensorboard_records(path: Path) -> Iterator[str]:
    """Each has its length, a checksum of that, its data, and a checksum of the data."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while len(header := file.read(12)) == 12:
            if (end := file.tell() + int.from_bytes(header[:8], "little")) + 4 > size:
                return
            is_first = file.tell() == 12
            file.seek(end)
            checksum = int.from_bytes(file.read(4), "little")
            # The first one only tells the format.
            yield from () if is_first else [f"event {checksum}"]


def _document(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _text_values(text: str) -> Iterator[tuple[str, str]]:
    if (document := _document(text)) is not None:
        yield from _leaves(document)
        return
    for line, row in enumerate(text.splitlines(), 1):
        yield from ((f"line {line}, {name}", value) for name, value in _words(row))


def _words(row: str) -> Iterator[tuple[str, str]]:
    """Each is named by its place, and by the word before it if that is a plain one."""
    before = ""
    for place, word in enumerate(_WORD.findall(row), 1):
        number = _NUMBER.fullmatch(word.rstrip(".%}]"))
        is_named = number or before.endswith(":")
        heading = before.strip("\"'{:") if is_named else ""
        name = f"word {place}" + f" ({heading})" * bool(re.fullmatch(r"[a-z_]{1,24}", heading))
        yield name, number[0] if number else repr(word)
        before = word


def _leaves(document: Any) -> Iterator[tuple[str, str]]:
    pending = [("", document)]
    for name, value in pending:
        if isinstance(value, dict | list):
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{name}.{key}" if name else str(key), item) for key, item in pairs]
        else:
            yield name, repr(value)


def _whole(path: Path) -> dict[str, str]:
    content = hashlib.blake2b(digest_size=16)
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            content.update(piece)
    return {WHOLE: f"text {content.hexdigest()}"}


def _number_in(tensor: Tensor) -> float | None:
    """The value of a tensor with no axes, if it is of a type that Python has."""
    codes = {"float32": "f", "float64": "d", "int32": "i", "int64": "q"}
    if tensor.shape or tensor.dtype not in codes or len(tensor.blocks) != 1:
        return None
    [block] = tensor.blocks
    number: float = struct.unpack_from(codes[tensor.dtype], block.source.memory(), block.offset)[0]
    return number
