"""Linux's seccomp user notification: chosen system calls of a process tree wait for our answer.

It needs no privilege, and holds for native code and child programs. See seccomp_unotify(2).
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import struct
from collections.abc import Generator, Iterable
from typing import NamedTuple

# The audit code of each architecture, and its number for seccomp(2).
_ARCHITECTURES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_PR_SET_NO_NEW_PRIVS = 38
_RECEIVE, _SEND, _IS_VALID, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40082104
_CONTINUE, _WAKE_ON_THIS_CORE = 1, 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")

# Classic BPF, over the call's number at offset 0, its architecture at 4 and its arguments from 16.
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x7FC00000)


class Rule(NamedTuple):
    """The call of this number waits. Its argument `flags_at` may decide whether it does."""

    number: int
    flags_at: int = 0
    # It does not if that has one of these flags, or if that is not this value.
    exempt_flags: int = 0
    only_value: int = 0


class Reply(NamedTuple):
    """The call fails with this errno, or returns this value. With neither, it goes on."""

    error: int = 0
    value: int | None = None


GO_ON = Reply()
Deciding = Generator[None, None, Reply]
"""The making of a reply. It yields for as long as the call is to be held."""


class Request(NamedTuple):
    id: int
    thread: int
    number: int
    arguments: tuple[int, ...]


def install(rules: Iterable[Rule]) -> int:
    """Filter this process and all that it starts. Returns the descriptor for a `Listener`."""
    if platform.machine() not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"it is not written for {platform.machine()}")
    architecture, seccomp = _ARCHITECTURES[platform.machine()]
    program = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, architecture), _ALLOW, (_LOAD, 0, 0, 0)]
    for rule in rules:
        body = [_NOTIFY]
        flags = (_LOAD, 0, 0, 16 + 8 * rule.flags_at)
        if rule.exempt_flags:
            body = [flags, (_JUMP_IF_SET, 1, 0, rule.exempt_flags), _NOTIFY, _ALLOW]
        elif rule.only_value:
            body = [flags, (_JUMP_IF_EQUAL, 0, 1, rule.only_value), _NOTIFY, _ALLOW]
        program += [(_JUMP_IF_EQUAL, 0, len(body), rule.number), *body]
    program.append(_ALLOW)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # Since Linux 5.19, a signal can be kept from interrupting a call that we have taken up.
    for options in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER):
        descriptor = libc.syscall(*map(ctypes.c_long, (seccomp, _SET_MODE_FILTER, options)), header)
        if descriptor >= 0:
            return int(descriptor)
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Listener:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        # It only makes calls quicker, and came with Linux 6.6.
        with contextlib.suppress(OSError):
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THIS_CORE)

    def receive(self) -> Request | None:
        """None if the caller has died or been interrupted in the meantime."""
        buffer = bytearray(_REQUEST.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, buffer)
        except (FileNotFoundError, InterruptedError):
            return None
        identity, thread, _, number, _, _, *arguments = _REQUEST.unpack(buffer)
        return Request(identity, thread, number, tuple(arguments))

    def is_waiting(self, request: Request) -> bool:
        """False once the caller has died."""
        with contextlib.suppress(FileNotFoundError):
            fcntl.ioctl(self.descriptor, _IS_VALID, struct.pack("Q", request.id))
            return True
        return False

    def answer(self, request: Request, reply: Reply) -> None:
        flags = _CONTINUE if reply == GO_ON else 0
        response = _RESPONSE.pack(request.id, reply.value or 0, -reply.error, flags)
        with contextlib.suppress(FileNotFoundError):
            fcntl.ioctl(self.descriptor, _SEND, response)
