"""A network with only loopback, for libraries that listen on every address or look outside.

`python isolation.py COMMAND...` finishes setting up the namespaces that it is in, and runs that.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
import tempfile

_SET_FLAGS, _BIND = 0x8914, 4096
_MARK = "TESTS_ARE_ISOLATED"
_SET_UP = [sys.executable, __file__]

ISOLATED = ["unshare", "--map-root-user", "--net", "--mount", *_SET_UP]
# For daemons that set their groups, which a user namespace forbids. It takes root.
ISOLATED_AS_ROOT = ["unshare", "--net", "--mount", *_SET_UP]


def beside(pid):
    """The same in the network of that process, but with this one's files."""
    enter = ["nsenter", f"--target={pid}", "--user", "--net", "--preserve-credentials"]
    return [*enter, "unshare", "--mount", *_SET_UP]


def is_isolated():
    return _MARK in os.environ


def mount(source, target, kind=None):
    """With no `kind`, a bind mount."""
    libc, arguments = ctypes.CDLL(None, use_errno=True), map(os.fsencode, (source, target))
    if libc.mount(*arguments, kind, ctypes.c_ulong(0 if kind else _BIND), None):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(target))


if __name__ == "__main__":
    fcntl.ioctl(socket.socket(), _SET_FLAGS, struct.pack("16sH22x", b"lo", 1))
    if os.path.exists("/etc/resolv.conf"):
        with tempfile.NamedTemporaryFile("w") as resolver:
            print("nameserver 127.0.0.1", file=resolver, flush=True)
            mount(resolver.name, "/etc/resolv.conf")
    os.execvpe(sys.argv[1], sys.argv[1:], {**os.environ, _MARK: "1"})
