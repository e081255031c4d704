"""Carrying out a fault on this very process."""

import ctypes
import os
import resource
import signal
import sys
import time
from collections.abc import Callable


class CollectiveError(RuntimeError, ConnectionError):
    """A RuntimeError, as torch.distributed's are."""


def _kill() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def _exit() -> None:
    os._exit(1)


def forbid_core_file() -> None:
    """That of a training process would be large, and tell nobody anything."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _segfault() -> None:
    forbid_core_file()
    ctypes.string_at(0)


def _exception() -> None:
    raise RuntimeError("unscathed raised this error as a planned fault")


def _collective_error() -> None:
    raise CollectiveError("unscathed failed this collective as a planned fault")


def _hang() -> None:
    while True:
        time.sleep(3600)


def _deadlock() -> None:
    # A call through PyDLL keeps the GIL.
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_mutex_init(mutex, None)
    while True:
        libc.pthread_mutex_lock(mutex)


STRIKES: dict[str, Callable[[], None]] = {
    "kill": _kill,
    "exit": _exit,
    "segfault": _segfault,
    "exception": _exception,
    "preempt": lambda: signal.raise_signal(signal.SIGTERM),
    "stop": lambda: signal.raise_signal(signal.SIGSTOP),
    "hang": _hang,
    "deadlock": _deadlock,
    "collective_error": _collective_error,
    # The harness has already struck the other processes.
    "kill_all": _kill,
    "kill_supervisor": lambda: None,
    # It must die of its node's loss, and of nothing else.
    "node_loss": _hang,
}


def limit_files(size: int, *, fatal: bool) -> tuple[int, int]:
    """The kernel then stops any writer, native or not, at `size`. Returns the limit before."""
    room = resource.getrlimit(resource.RLIMIT_FSIZE)
    forbid_core_file()
    # Python does not notice that it has cut a .pyc file, and would trust it in later runs.
    sys.dont_write_bytecode = True
    # Python's own function works only on the main thread.
    action = ctypes.c_void_p(signal.SIG_DFL if fatal else signal.SIG_IGN)
    ctypes.CDLL(None).signal(int(signal.SIGXFSZ), action)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, room[1]))
    return room
