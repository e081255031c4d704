"""Entering Linux's namespaces, which `os` offers only from Python 3.12 on."""

import ctypes
import os

USER, NETWORK, _HOST_NAME, _MOUNTS = 0x10000000, 0x40000000, 0x04000000, 0x00020000
OF_A_NODE = NETWORK | _HOST_NAME | _MOUNTS


def libc_call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def enter(process: str, *kinds: str) -> None:
    """Those of these namespaces in which `process`, a folder in /proc, is and this one is not."""
    for kind in kinds:
        if not os.path.samefile(theirs := f"{process}/ns/{kind}", f"/proc/thread-self/ns/{kind}"):
            with open(theirs) as namespace:
                libc_call("setns", namespace.fileno(), 0)
