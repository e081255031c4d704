"""The system calls that open or change files, and what a waiting one is about to do."""

import ctypes
import mmap
import os
import platform
import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple

from unscathed.execution.guarding.seccomp import Request, Rule

Op = Literal["open", "truncate", "rename", "remove", "create", "write", "map", "chmod"]

# What each call does, its number on x86-64 and on ARM64, and a letter for each argument:
# d a folder's descriptor, p a path, F the flags of open(2), H a pointer to those, f a descriptor,
# b a buffer, v a list of buffers, n a count, o an offset, O a pointer to one,
# s a descriptor to copy from, and S a pointer to an offset in that,
# P the protection of a mapping, and M its flags.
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
    "mkdir": ("create", 83, None, "p"),
    "mkdirat": ("create", 258, 34, "dp"),
    "link": ("create", 86, None, "pp"),
    "linkat": ("create", 265, 37, "dpdp"),
    "symlink": ("create", 88, None, ".p"),
    "symlinkat": ("create", 266, 36, ".dp"),
    "mknod": ("create", 133, None, "p"),
    "mknodat": ("create", 259, 33, "dp"),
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
}
_BY_NUMBER = {
    number: (op, letters)
    for op, on_x86, on_arm, letters in _CALLS.values()
    if (number := on_x86 if platform.machine() == "x86_64" else on_arm) is not None
}
# With these flags a call reads and changes no file, so it need not wait.
_HARMLESS = {"F": os.O_DIRECTORY | os.O_PATH, "M": mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS}


def _rule(number: int, letters: str) -> Rule:
    for letter, flags in _HARMLESS.items():
        if letter in letters:
            return Rule(number, letters.index(letter), flags)
    return Rule(number)


RULES = [_rule(number, letters) for number, (_, letters) in _BY_NUMBER.items()]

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

    @property
    def process(self) -> int:
        with open(f"/proc/{self.thread}/status", "rb") as status:
            return next(int(line.split()[1]) for line in status if line.startswith(b"Tgid:"))

    @property
    def paths(self) -> list[str]:
        """Where its arguments really lead. The last is the one that it changes."""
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
    def offset(self) -> int:
        """Where in its file it writes."""
        if self.appends:
            return os.stat(self._descriptor("f")).st_size
        given = ctypes.c_long(self._arguments.get("o", -1)).value
        return given if given >= 0 else self._offset("f", "O")

    def write_only(self, count: int) -> None:
        """Write its first `count` bytes in its place."""
        if "s" in self._arguments:
            with open(self._descriptor("s"), "rb") as source:
                data = os.pread(source.fileno(), count, self._offset("s", "S"))
        else:
            data = b""
            for buffer in self._buffers():
                data += self._memory(buffer.address, min(buffer.size, count - len(data)))
        with open(self._descriptor("f"), "r+b") as file:
            file.seek(self.offset)
            file.write(data)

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
        listed = self._memory(self._arguments["v"], 16 * min(self._arguments["n"], _MOST_BUFFERS))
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
