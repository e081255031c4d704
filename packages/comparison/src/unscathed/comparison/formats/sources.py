"""Where bytes come from. A source is opened only while it is read, so any number may be known."""

import abc
import contextlib
import functools
import os
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from unscathed.comparison.formats import limits
from unscathed.comparison.formats.errors import Damaged, blaming
from unscathed.core.errors import UnreadableError
from unscathed.core.memory import map_file

# Reading this much is quicker than mapping it.
_SMALL_FILE = 32 << 10
# Past this, computed bytes go to a temporary file.
_COMPUTED_IN_MEMORY = 48 << 20


class Source(abc.ABC):
    __slots__ = ("path", "size")

    def __init__(self, path: str, size: int) -> None:
        self.path = path
        self.size = size

    @abc.abstractmethod
    def memory(self) -> memoryview: ...

    def head(self, size: int) -> memoryview:
        return self.memory()[:size]

    def whole(self) -> "Span":
        return Span(self, 0, self.size)


class Span(NamedTuple):
    source: Source
    start: int
    size: int

    def memory(self) -> memoryview:
        return self.source.memory()[self.start : self.start + self.size]

    def head(self, size: int) -> bytes:
        return bytes(self.source.head(self.start + min(size, self.size))[self.start :])

    def part(self, start: int, size: int, what: str) -> "Span":
        if not (type(start) is type(size) is int and start >= 0 and size >= 0):
            raise Damaged(f"is damaged: {what} has a malformed offset or size")
        if start + size > self.size:
            raise Damaged(
                f"is cut or damaged: {what} ends at offset {start + size:,}, "
                f"past the end at {self.size:,}"
            )
        return Span(self.source, self.start + start, size)


class InMemory(Source):
    __slots__ = ("_data",)

    def __init__(self, path: str, data: bytes | memoryview) -> None:
        super().__init__(path, len(data))
        self._data = data

    def memory(self) -> memoryview:
        return memoryview(self._data)


class File(Source):
    __slots__ = ("modified",)

    def __init__(self, path: str, status: os.stat_result) -> None:
        super().__init__(path, status.st_size)
        self.modified = status.st_mtime_ns

    def memory(self) -> memoryview:
        return _open(self)


class Computed(Source):
    """Bytes that cannot be mapped, such as compressed ones."""

    __slots__ = ("chunks",)

    def __init__(self, path: str, size: int, chunks: Callable[[], Iterator[bytes]]) -> None:
        super().__init__(path, size)
        self.chunks = chunks

    def memory(self) -> memoryview:
        return _compute(self)

    def head(self, size: int) -> memoryview:
        data = b""
        for chunk in self.chunks():
            data += chunk
            if len(data) >= size:
                break
        return memoryview(data)[:size]


def open_source(path: str) -> Source:
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        return File(path, status)
    if not (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)):
        raise Damaged("is not a file")
    with open(path, "rb") as pipe:
        data = pipe.read(limits.HEADER_BYTES + 1)
    if len(data) > limits.HEADER_BYTES:
        raise Damaged(f"is a pipe of over {limits.HEADER_BYTES >> 20} MiB. Save it to a file")
    return InMemory(path, data)


def start_of(path: str, size: int) -> Source:
    """A copy of a file's first bytes, which stays sound if the file changes."""
    with open(path, "rb") as file:
        return InMemory(path, file.read(size))


def open_shard(folder: str, name: str) -> Source:
    """A file that an index names, which may not lead out of the index's folder."""
    if os.path.isabs(name) or ".." in name.split("/"):
        raise Damaged(f"names a shard outside its folder, {name!r}")
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        raise Damaged(f"names the shard {name}, which is absent")
    return File(path, os.stat(path))


def close_files() -> None:
    """Let go of mapped pages. Views that are in use keep their own."""
    _open.cache_clear()


@contextlib.contextmanager
def reading_files() -> Iterator[None]:
    """Nothing stays mapped or cached after this."""
    try:
        yield
    finally:
        close_files()
        _compute.cache_clear()


@functools.lru_cache(maxsize=256)
def _open(file: File) -> memoryview:
    with blaming(file.path), open(file.path, "rb", buffering=0) as stream:
        status = os.fstat(stream.fileno())
        if (status.st_size, status.st_mtime_ns) != (file.size, file.modified):
            raise Damaged("changed while it was being read")
        if file.size <= _SMALL_FILE:
            return memoryview(stream.read())
        return map_file(stream.fileno(), file.size)


class _CountedBuffer(bytearray):
    in_use = 0

    def __init__(self, size: int) -> None:
        super().__init__(size)
        _CountedBuffer.in_use += size

    def __del__(self) -> None:
        type(self).in_use -= len(self)


@functools.lru_cache(maxsize=8)
def _compute(source: Computed) -> memoryview:
    if source.size <= _SMALL_FILE or _CountedBuffer.in_use + source.size <= _COMPUTED_IN_MEMORY:
        memory, end = memoryview(_CountedBuffer(source.size)), 0
        for chunk in _exactly(source):
            start, end = end, end + len(chunk)
            memory[start:end] = chunk
        return memory
    import tempfile

    try:
        with tempfile.TemporaryFile() as file:
            file.writelines(_exactly(source))
            file.flush()
            return map_file(file.fileno(), source.size)
    except OSError as error:
        raise UnreadableError(
            f"Reading {source.path} needs {source.size:,} bytes in {tempfile.gettempdir()}: "
            f"{error.strerror}. Set TMPDIR to a folder with room."
        ) from None


def _exactly(source: Computed) -> Iterator[bytes]:
    with blaming(source.path):
        left = source.size
        for chunk in source.chunks():
            left -= len(chunk)
            if left < 0:
                break
            yield chunk
        if left:
            raise Damaged(f"is damaged: its data does not expand to the {source.size:,} bytes due")
