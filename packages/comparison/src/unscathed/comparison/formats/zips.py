"""Zip archives, read in place. One may start anywhere in a file, which `zipfile` cannot map."""

import struct
import zlib
from collections.abc import Iterator

from unscathed.comparison.formats import limits
from unscathed.comparison.formats.errors import Damaged, require_end
from unscathed.comparison.formats.sources import Computed, Span

MAGIC = (b"PK\x03\x04", b"PK\x05\x06")

_END = struct.Struct("<12xIIH")
_LOCATOR = struct.Struct("<4s4xQ4x")
_END_64 = struct.Struct("<4s36xQQ")
_RECORD = struct.Struct("<4s4xHH8xIIHHH8xI")
_LOCAL = struct.Struct("<4s22xHH")
_IN_EXTRA_FIELD = 0xFFFFFFFF
_LONGEST_COMMENT = 0xFFFF
_STORED, _DEFLATED, _ENCRYPTED = 0, 8, -1
_CHUNK = 1 << 18
_MISPLACED = "is damaged, or is several zip archives in a row: its directory is out of place"


class Zip:
    def __init__(self, span: Span) -> None:
        self._span = span
        self._data = span.memory()
        # Each member's method, size, stored size and header offset.
        self._members: dict[str, tuple[int, ...]] = {}
        for name, member in self._directory():
            if self._members.setdefault(name, member) != member:
                raise Damaged(f"has two members named {name[:200]}")
        limits.COMPRESSED.require(sum(member[1] for member in self._members.values()), span.size)

    @property
    def names(self) -> list[str]:
        return [name for name in self._members if not name.endswith("/")]

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def member(self, name: str) -> Span:
        if name not in self._members:
            raise Damaged(f"is damaged: it lacks its member {name[:200]}")
        method, size, stored_size, at = self._members[name]
        self._span.part(at, _LOCAL.size, name)
        magic, name_size, extra_size = _LOCAL.unpack_from(self._data, at)
        if magic != MAGIC[0]:
            raise Damaged(f"is damaged: its member {name} is not where its directory says")
        # Only the local header has the padding that aligns the data.
        data = self._span.part(at + _LOCAL.size + name_size + extra_size, stored_size, name)
        if method == _STORED:
            return data
        if method != _DEFLATED:
            raise Damaged(f"has a member, {name}, that is encrypted or not compressed by deflate")
        return Computed(data.source.path, size, lambda: _inflate(data)).whole()

    def _directory(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        data = self._data
        size, at = self._locate_directory()
        end = at + self._span.part(at, size, "its zip directory").size
        while at < end:
            magic, flags, method, stored_size, size, *lengths, header = _RECORD.unpack_from(
                data, at
            )
            if magic != b"PK\x01\x02":
                raise Damaged("is damaged in its zip directory")
            extra = at + _RECORD.size + lengths[0]
            name = str(data[at + _RECORD.size : extra], "utf-8", "backslashreplace")
            numbers = [size, stored_size, header]
            if _IN_EXTRA_FIELD in numbers:
                wide = _zip64_numbers(data[extra : extra + lengths[1]])
                numbers = [wide.pop(0) if n == _IN_EXTRA_FIELD else n for n in numbers]
            yield name, (_ENCRYPTED if flags & 1 else method, *numbers)
            at += _RECORD.size + sum(lengths)

    def _locate_directory(self) -> tuple[int, int]:
        """Its size and offset."""
        data = self._data
        at = len(data) - _END.size
        if at < 0 or data[at : at + 4] != MAGIC[1]:
            tail = max(0, at - _LONGEST_COMMENT)
            at = tail + bytes(data[tail:]).rfind(MAGIC[1])
            if not tail <= at <= len(data) - _END.size:
                raise Damaged("is cut: it starts as a zip archive, but lacks the end of one")
        size, offset, comment = _END.unpack_from(data, at)
        require_end(min(at + _END.size + comment, len(data)), len(data))
        if at >= _LOCATOR.size:
            magic, record = _LOCATOR.unpack_from(data, at - _LOCATOR.size)
            if magic == b"PK\x06\x07":
                at -= _LOCATOR.size + _END_64.size
                if record != at:
                    raise Damaged(_MISPLACED)
                magic, size, offset = _END_64.unpack_from(data, at)
                if magic != b"PK\x06\x06":
                    raise Damaged("is damaged: its zip64 record is not where it should be")
        # A second archive's offsets count from its own start, and may well fit the first.
        if offset + size != at:
            raise Damaged(_MISPLACED)
        return size, offset


def _zip64_numbers(extra: memoryview) -> list[int]:
    while True:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == 1:
            return list(struct.unpack_from(f"<{size // 8}Q", extra, 4))
        extra = extra[4 + size :]


def _inflate(span: Span) -> Iterator[bytes]:
    data, inflater = span.memory(), zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        for start in range(0, len(data), _CHUNK):
            pending: bytes | memoryview = data[start : start + _CHUNK]
            while pending and not inflater.eof:
                yield inflater.decompress(pending, _CHUNK)
                pending = inflater.unconsumed_tail
        yield inflater.flush()
    except zlib.error as error:
        raise Damaged(f"is damaged in its compressed data ({error})") from None
