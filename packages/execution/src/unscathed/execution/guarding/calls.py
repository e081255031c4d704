"""The system calls that open or change files, and what a waiting one is about to do."""

import ctypes
import functools
import mmap
import os
import platform
import socket
import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple

from unscathed.execution.guarding.seccomp import Request, Rule

Op = Literal[
    "open", "truncate", "rename", "remove", "mkdir", "link", "mknod", "chmod",
    "write", "map", "clone", "sync", "sync_all", "sync_mapping",
    "send", "look", "list", "close",
]  # fmt: skip
LOOKUPS: tuple[Op, ...] = ("look", "list", "close")
"""These wait only if a file may have to be hidden, and `send` only if the job uses S3."""
UNWATCHED_MESSAGE = socket.MSG_DONTROUTE
"""A message with this flag does not wait. The one that carries the listener must not."""

# What each call does, its number on x86-64 and on ARM64, and a letter for each argument:
# d a folder's descriptor, p a path, F the flags of open(2), H a pointer to those, f a descriptor,
# b a buffer, v a list of buffers, n a count, o an offset, O a pointer to one,
# s a descriptor to copy from, and S a pointer to an offset in that,
# P the protection of a mapping, M its flags, m a message, W its flags, A the flags of a look-up,
# and R the request of an ioctl.
_CALLS: dict[str, tuple[Op, int, int | None, str]] = {
    "open": ("open", 2, None, "pF"),
    "creat": ("open", 85, None, "p"),
    "openat": ("open", 257, 56, "dpF"),
    "openat2": ("open", 437, 437, "dpH"),
    "truncate": ("truncate", 76, 45, "pn"),
    "ftruncate": ("truncate", 77, 46, "fn"),
    "rename": ("rename", 82, None, "pp"),
    "renameat": ("rename", 264, 38, "dpdp"),
    "renameat2": ("rename", 316, 276, "dpdp"),
    "unlink": ("remove", 87, None, "p"),
    "unlinkat": ("remove", 263, 35, "dp"),
    "rmdir": ("remove", 84, None, "p"),
    "mkdir": ("mkdir", 83, None, "p"),
    "mkdirat": ("mkdir", 258, 34, "dp"),
    "link": ("link", 86, None, "pp"),
    "linkat": ("link", 265, 37, "dpdp"),
    "symlink": ("link", 88, None, ".p"),
    "symlinkat": ("link", 266, 36, ".dp"),
    "mknod": ("mknod", 133, None, "p"),
    "mknodat": ("mknod", 259, 33, "dp"),
    "chmod": ("chmod", 90, None, "p"),
    "fchmod": ("chmod", 91, 52, "f"),
    "fchmodat": ("chmod", 268, 53, "dp"),
    "fchmodat2": ("chmod", 452, 452, "dp"),
    "write": ("write", 1, 64, "fbn"),
    "pwrite64": ("write", 18, 68, "fbno"),
    "writev": ("write", 20, 66, "fvn"),
    "pwritev": ("write", 296, 70, "fvno"),
    "pwritev2": ("write", 328, 287, "fvno"),
    "sendfile": ("write", 40, 71, "fsSn"),
    "copy_file_range": ("write", 326, 285, "sSfOn"),
    "mmap": ("map", 9, 222, "..PMf"),
    "ioctl": ("clone", 16, 29, "fR"),
    "fsync": ("sync", 74, 82, "f"),
    "fdatasync": ("sync", 75, 83, "f"),
    "sync": ("sync_all", 162, 81, ""),
    "syncfs": ("sync_all", 306, 267, ""),
    "msync": ("sync_mapping", 26, 227, "b"),
    "sendto": ("send", 44, 206, "fbn"),
    "sendmsg": ("send", 46, 211, "fmW"),
    "stat": ("look", 4, None, "p"),
    "lstat": ("look", 6, None, "p"),
    "access": ("look", 21, None, "p"),
    "readlink": ("look", 89, None, "p"),
    "readlinkat": ("look", 267, 78, "dp"),
    "newfstatat": ("look", 262, 79, "dp.A"),
    "statx": ("look", 332, 291, "dpA"),
    "faccessat": ("look", 269, 48, "dp"),
    "faccessat2": ("look", 439, 439, "dp"),
    "getdents64": ("list", 217, 61, "fbn"),
    "close": ("close", 3, 57, "f"),
}
_BY_NUMBER = {
    number: (op, letters)
    for op, on_x86, on_arm, letters in _CALLS.values()
    if (number := on_x86 if platform.machine() == "x86_64" else on_arm) is not None
}
_AT_EMPTY_PATH, _FICLONE = 0x1000, 0x40049409
# With these flags a call reads and changes no file, so it need not wait.
_HARMLESS = {
    "F": os.O_DIRECTORY | os.O_PATH,
    "M": mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS,
    "A": _AT_EMPTY_PATH,
    "W": UNWATCHED_MESSAGE,
}


def rules(*, sees_lookups: bool, sees_requests: bool) -> list[Rule]:
    spared = [*LOOKUPS * (not sees_lookups), *["send"] * (not sees_requests)]
    return [_rule(n, letters) for n, (op, letters) in _BY_NUMBER.items() if op not in spared]


def _rule(number: int, letters: str) -> Rule:
    if "R" in letters:
        return Rule(number, letters.index("R"), only_value=_FICLONE)
    for letter, flags in _HARMLESS.items():
        if letter in letters:
            return Rule(number, letters.index(letter), flags)
    return Rule(number)


_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CURRENT_FOLDER, _LONGEST_PATH, _MOST_BUFFERS = -100, 4096, 1024


class _Buffer(NamedTuple):
    address: int
    size: int


class Call:
    """Its methods raise OSError if the caller has died, or has given a wrong argument."""

    def __init__(self, request: Request) -> None:
        self.thread = request.thread
        self.op, letters = _BY_NUMBER[request.number]
        self._lettered = list(zip(letters, request.arguments, strict=False))
        self._arguments = dict(self._lettered)

    @property
    def flags(self) -> int:
        """Those of an `open`."""
        if "H" in self._arguments:
            return self._number_at(self._arguments["H"])
        return self._arguments.get("F", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    @property
    def only_reads(self) -> bool:
        if self.op == "map":
            return not self._arguments["P"] & mmap.PROT_WRITE
        return self.op == "open" and not self.flags & _CHANGING

    @functools.cached_property
    def process(self) -> int:
        return status_of(self.thread, b"Tgid:")

    @property
    def descriptor(self) -> int:
        return self._arguments["f"]

    @property
    def address(self) -> int:
        """That of its buffer, or of the mapping that it syncs."""
        return self._arguments["b"]

    @property
    def paths(self) -> list[str]:
        """Where its arguments really lead. The last is the one that it changes."""
        if not self._arguments.keys() & {"f", "p"}:
            return []
        if "f" in self._arguments:
            return [os.readlink(self._descriptor("f"))]
        follows_links = self.op in ("open", "truncate", "chmod")
        return [_real(path, follows_links) for path in self._given_paths()]

    @property
    def size(self) -> int:
        """How many bytes it writes, or the size to which it truncates."""
        if "v" in self._arguments:
            return sum(buffer.size for buffer in self._buffers())
        if "s" in self._arguments:
            left = os.stat(self._descriptor("s")).st_size - self._offset("s", "S")
            return max(min(self._arguments["n"], left), 0)
        return self._arguments["n"]

    @property
    def appends(self) -> bool:
        return bool(self._descriptor_info("f")["flags"] & os.O_APPEND)

    @property
    def is_synchronous(self) -> bool:
        """Whether its file was opened so that each write reaches the disk."""
        return bool(self._descriptor_info("f")["flags"] & os.O_DSYNC)

    @property
    def offset(self) -> int:
        """Where in its file it writes."""
        if self.appends:
            return os.stat(self._descriptor("f")).st_size
        given = ctypes.c_long(self._arguments.get("o", -1)).value
        return given if given >= 0 else self._offset("f", "O")

    def head(self, count: int) -> bytes:
        """The first `count` bytes that it writes or sends."""
        if "s" in self._arguments:
            with open(self._descriptor("s"), "rb") as source:
                return os.pread(source.fileno(), count, self._offset("s", "S"))
        data = b""
        for buffer in self._buffers():
            if len(data) < count:
                data += self._memory(buffer.address, min(buffer.size, count - len(data)))
        return data

    def write_only(self, count: int) -> None:
        """Write its first `count` bytes in its place."""
        with open(self._descriptor("f"), "r+b") as file:
            file.seek(self.offset)
            file.write(self.head(count))

    def fill_buffer(self, data: bytes) -> None:
        with open(f"/proc/{self.thread}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, self.address)

    def _given_paths(self) -> Iterator[str]:
        folder = _CURRENT_FOLDER
        for letter, value in self._lettered:
            if letter == "d":
                folder = ctypes.c_int(value).value
            elif letter == "p":
                start = "cwd" if folder == _CURRENT_FOLDER else f"fd/{folder}"
                given = os.fsdecode(self._memory(value, _LONGEST_PATH).partition(b"\0")[0])
                yield os.path.join(f"/proc/{self.thread}/{start}", given)

    def _buffers(self) -> list[_Buffer]:
        if "b" in self._arguments:
            return [_Buffer(self._arguments["b"], self._arguments["n"])]
        if "m" in self._arguments:
            address, count = struct.unpack("16xQQ", self._memory(self._arguments["m"], 32))
        else:
            address, count = self._arguments["v"], self._arguments["n"]
        listed = self._memory(address, 16 * min(count, _MOST_BUFFERS))
        return list(map(_Buffer._make, struct.iter_unpack("QQ", listed)))

    def _offset(self, descriptor: str, pointer: str) -> int:
        if address := self._arguments.get(pointer):
            return self._number_at(address)
        return self._descriptor_info(descriptor)["pos"]

    def _descriptor(self, letter: str, listing: str = "fd") -> str:
        return f"/proc/{self.thread}/{listing}/{ctypes.c_int(self._arguments[letter]).value}"

    def _descriptor_info(self, letter: str) -> dict[str, int]:
        with open(self._descriptor(letter, "fdinfo")) as info:
            _, position, _, flags, *_ = info.read().split()
        return {"pos": int(position), "flags": int(flags, 8)}

    def _number_at(self, address: int) -> int:
        return int.from_bytes(self._memory(address, 8), "little")

    def _memory(self, address: int, size: int) -> bytes:
        """Fewer bytes if the caller's memory ends sooner."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, ctypes.c_long(address).value)
        finally:
            os.close(memory)


def status_of(pid: int, field: bytes) -> int:
    with open(f"/proc/{pid}/status", "rb") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def _real(path: str, follows_links: bool) -> str:
    if not follows_links:
        folder, name = os.path.split(path.rstrip("/") or "/")
        return os.path.join(_real(folder, follows_links=True), name)
    # Far quicker than realpath(), which counts at every import.
    try:
        descriptor = os.open(path, os.O_PATH)
    except FileNotFoundError:
        return os.path.realpath(path)
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)
