"""Carrying out a fault on this very process."""

import ctypes
import os
import resource
import signal
from collections.abc import Callable


def _kill() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def _exit() -> None:
    os._exit(1)


def _segfault() -> None:
    # A core file of a training process would be large, and tell nobody anything.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


STRIKES: dict[str, Callable[[], None]] = {"kill": _kill, "exit": _exit, "segfault": _segfault}
