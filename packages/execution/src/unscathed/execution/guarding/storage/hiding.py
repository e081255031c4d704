"""Answering look-ups as if a file were not there yet."""

import errno
import os
import stat
import struct

from unscathed.execution.guarding.calls import Call
from unscathed.execution.guarding.seccomp import GO_ON, Reply

# A linux_dirent64 up to its name: the inode, an offset, its own length and the file's type.
_ENTRY = struct.Struct("=QqHB")


class HiddenFile:
    def __init__(self, path: str) -> None:
        self._path = path
        # By process and descriptor, the entries that a listing has yet to give.
        self._listings: dict[tuple[int, int], list[bytes]] = {}

    def answer(self, call: Call, path: str, *, is_hidden: bool) -> Reply:
        """A listing that we have begun is ours to end, even once the file is seen."""
        if call.op == "close":
            self._listings.pop((call.process, call.descriptor), None)
        elif call.op == "list":
            listing = call.process, call.descriptor
            is_in_it = path == os.path.dirname(self._path) and os.path.lexists(self._path)
            if is_hidden and is_in_it and listing not in self._listings:
                names = set(os.listdir(path)) - {os.path.basename(self._path)}
                self._listings[listing] = [_entry(path, name) for name in sorted(names)]
            if listing in self._listings:
                return _list(call, self._listings[listing])
        elif is_hidden and f"{path}/".startswith(f"{self._path}/") and os.path.lexists(path):
            return Reply(errno.ENOENT)
        return GO_ON


def _entry(folder: str, name: str) -> bytes:
    found, encoded = os.lstat(os.path.join(folder, name)), os.fsencode(name)
    length = (_ENTRY.size + len(encoded)) // 8 * 8 + 8
    head = _ENTRY.pack(found.st_ino, 0, length, stat.S_IFMT(found.st_mode) >> 12)
    return (head + encoded).ljust(length, b"\0")


def _list(call: Call, entries: list[bytes]) -> Reply:
    data = b""
    while entries and len(data) + len(entries[-1]) <= call.size:
        data += entries.pop()
    call.fill_buffer(data)
    return Reply(value=len(data))
