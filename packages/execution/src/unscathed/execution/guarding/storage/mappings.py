"""Files that a job writes through mmap. No call shows those writes, so we compare the file."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# For each process. A mapping past this is not followed, which makes a check inconclusive.
_MOST_BYTES = 1 << 30
_BLOCK = 64


@dataclass
class Mapping:
    path: str
    pid: int
    thread: int
    # What it held when we last looked, and the time before.
    content: bytes
    earlier: bytes = b""

    def changed_blocks(self) -> list[int]:
        """The offsets at which it differs from the time before."""
        old, new = memoryview(self.earlier), memoryview(self.content)
        blocks = range(0, len(new), _BLOCK)
        return [at for at in blocks if old[at : at + _BLOCK] != new[at : at + _BLOCK]]

    def size(self) -> int:
        return len(self.changed_blocks()) * _BLOCK

    def keep_only(self, count: int) -> None:
        """Have the file hold just the first `count` bytes of what has changed."""
        at = next(iter(self.changed_blocks()[count // _BLOCK :]), len(self.content))
        with open(self.path, "r+b") as file:
            file.write(self.content[:at] + self.earlier[at:].ljust(len(self.content) - at, b"\0"))


class Mappings:
    def __init__(self) -> None:
        self._by_path: dict[str, Mapping] = {}

    def add(self, path: str, pid: int, thread: int) -> bool:
        """Whether there is room to follow it."""
        if path not in self._by_path:
            held = sum(len(mapping.content) for mapping in self._by_path.values())
            if held + os.path.getsize(path) > _MOST_BYTES:
                return False
            self._by_path[path] = Mapping(path, pid, thread, Path(path).read_bytes())
        return True

    def move(self, source: str, path: str) -> None:
        self._by_path.pop(path, None)
        for old in [old for old in self._by_path if f"{old}/".startswith(f"{source}/")]:
            mapping = self._by_path.pop(old)
            mapping.path = path + old.removeprefix(source)
            self._by_path[mapping.path] = mapping

    def changed(self) -> Iterator[Mapping]:
        for mapping in list(self._by_path.values()):
            if mapping.path not in mapped_files(mapping.pid).values():
                del self._by_path[mapping.path]
            with contextlib.suppress(FileNotFoundError):
                if (content := Path(mapping.path).read_bytes()) != mapping.content:
                    mapping.earlier, mapping.content = mapping.content, content
                    yield mapping


def mapped_files(pid: int) -> dict[range, str]:
    """By their addresses."""
    files = {}
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as lines:
        for addresses, permissions, *rest in (line.rstrip(b"\n").split(None, 5) for line in lines):
            if permissions.endswith(b"s"):
                files[range(*(int(end, 16) for end in addresses.split(b"-")))] = os.fsdecode(
                    rest[-1]
                )
    return files
