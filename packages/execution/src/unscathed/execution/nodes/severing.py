"""A partition on someone else's cluster, made in the job's own sockets and in no network setting.

Each command lists its TCP connections in a shared folder. One whose other end is on the far side of
the cut gets a filter that drops all that arrives. A new connection works until it is listed.
"""

import contextlib
import ctypes
import errno
import json
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

import psutil

_PIDFD_GETFD, _ATTACH_FILTER, _DETACH_FILTER = 438, 26, 27
# Classic BPF: return 0, which keeps no byte of the packet.
_DROP_ALL = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))

Ends = tuple[str, str]


class Severing:
    def __init__(self, shared: Path, name: str, side: str, far_side: str) -> None:
        """It acts on the descendants of this process."""
        self._shared, self._far_side = shared, far_side
        self._list = shared / f"connections-{side}-{name}"
        self._listed: set[Ends] = set()

    def has_seen(self, commands: int) -> bool:
        return len(list(self._shared.glob("connections-*[!~]"))) >= commands

    def keep_cut(self) -> None:
        """Call again and again."""
        far: set[Ends] = set()
        for path in self._shared.glob(f"connections-{self._far_side}-*[!~]"):
            with contextlib.suppress(FileNotFoundError):
                far.update((theirs, ours) for ours, theirs in json.loads(path.read_text()))
        for ends, connection in _connections():
            self._listed.add(ends)
            if ends in far:
                program = struct.pack("HP", 1, ctypes.addressof(_DROP_ALL))
                connection.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, program)
        (draft := Path(f"{self._list}~")).write_text(json.dumps(sorted(self._listed)))
        draft.replace(self._list)

    def mend(self) -> None:
        self._list.unlink(missing_ok=True)
        for _, connection in _connections():
            with contextlib.suppress(FileNotFoundError):
                connection.setsockopt(socket.SOL_SOCKET, _DETACH_FILTER, 0)


def _connections() -> Iterator[tuple[Ends, socket.socket]]:
    for process in psutil.Process().children(recursive=True):
        for connection in _sockets_of(process.pid):
            is_tcp = connection.type == socket.SOCK_STREAM and connection.family != socket.AF_UNIX
            with connection:
                try:
                    ends = (connection.getsockname(), connection.getpeername()) if is_tcp else None
                except OSError:
                    continue
                if ends:
                    yield (_named(*ends[0]), _named(*ends[1])), connection


def _sockets_of(pid: int) -> Iterator[socket.socket]:
    """Our own descriptors of them. A refusal by the kernel is raised, since nothing is then cut."""
    libc = ctypes.CDLL(None, use_errno=True)
    with (
        contextlib.suppress(FileNotFoundError, ProcessLookupError),
        contextlib.ExitStack() as stack,
    ):
        stack.callback(os.close, process := os.pidfd_open(pid))
        for link in list(Path(f"/proc/{pid}/fd").iterdir()):
            with contextlib.suppress(FileNotFoundError):
                if not os.readlink(link).startswith("socket:"):
                    continue
                if (copy := libc.syscall(_PIDFD_GETFD, process, int(link.name), 0)) >= 0:
                    yield from _as_socket(copy)
                elif (error := ctypes.get_errno()) in (errno.EPERM, errno.ENOSYS):
                    raise OSError(error, f"pidfd_getfd: {os.strerror(error)}")


def _as_socket(descriptor: int) -> Iterator[socket.socket]:
    try:
        yield socket.socket(fileno=descriptor)
    except OSError:
        # The job has closed it, and opened a file under that number.
        os.close(descriptor)


def _named(host: str, port: int, *_: int) -> str:
    return f"{host.removeprefix('::ffff:')}:{port}"
