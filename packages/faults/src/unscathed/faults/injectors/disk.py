"""The faults that cut the writes of a save, in a job that declares its saves.

They lower the limit on a file's size, so the kernel stops any writer, native or not. In an
unmodified job, execution's guard cuts the writes instead.
"""

import contextlib
import ctypes
import resource
import signal
import sys
from collections.abc import Iterator

from unscathed.core.faults.fault import Fault, Faults
from unscathed.faults.injectors.protocol import Injector, forbid_core_file, injects

# A pointer to a checkpoint fits, and a checkpoint does not.
_ROOM_IN_A_FILE = 100


@injects("torn_write", "disk_full")
class CutWrites(Injector):
    """A fault waits until it has stopped a write, since a save may be given up before any."""

    _waiting: Faults = ()

    def strike(self, fault: Fault) -> None:
        self._waiting += (fault,)

    @contextlib.contextmanager
    def during_save(self) -> Iterator[None]:
        if not self._waiting:
            yield
            return
        fault = self._waiting[0]
        survives = fault.traits.stops_nothing
        usual_limit = _limit_files(fatal=not survives)
        # A blocked signal stays pending, and so tells of a write that was refused.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXFSZ] * survives)
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual_limit)
            was_refused = signal.SIGXFSZ in signal.sigpending()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if was_refused:
                self._waiting = self._waiting[1:]
                self.report(fault, "a write was refused")


def _limit_files(*, fatal: bool) -> tuple[int, int]:
    """Returns the limit before."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    forbid_core_file()
    # Python does not notice that it has cut a .pyc file, and would trust it in later runs.
    sys.dont_write_bytecode = True
    # Python's own function works only on the main thread.
    action = ctypes.c_void_p(signal.SIG_DFL if fatal else signal.SIG_IGN)
    ctypes.CDLL(None).signal(int(signal.SIGXFSZ), action)
    resource.setrlimit(resource.RLIMIT_FSIZE, (_ROOM_IN_A_FILE, before[1]))
    return before
