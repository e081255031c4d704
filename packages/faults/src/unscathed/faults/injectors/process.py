"""The faults that end or halt a process."""

import ctypes
import os
import signal
import sys
import time

from unscathed.core.faults.fault import Fault
from unscathed.faults.injectors.protocol import Injector, forbid_core_file, injects


class CollectiveError(RuntimeError, ConnectionError):
    """The error of a failed collective. It is a RuntimeError, as torch.distributed's are."""


# For kill_all, the harness has already struck the other ranks.
@injects("kill", "kill_all", "resize", "preempt", "interrupt", "stop")
class Signal(Injector):
    def strike(self, fault: Fault) -> None:
        assert fault.traits.signal is not None
        signal.raise_signal(fault.traits.signal)


@injects("exit")
class Exit(Injector):
    def strike(self, fault: Fault) -> None:
        os._exit(1)


@injects("segfault")
class Segfault(Injector):
    def strike(self, fault: Fault) -> None:
        forbid_core_file()
        ctypes.string_at(0)


@injects("exception")
class RaiseError(Injector):
    def strike(self, fault: Fault) -> None:
        raise RuntimeError("unscathed raised this error as a planned fault")


@injects("out_of_memory")
class RunOutOfMemory(Injector):
    def strike(self, fault: Fault) -> None:
        torch = sys.modules.get("torch")
        error = torch.cuda.OutOfMemoryError if torch else MemoryError
        # Libraries that retry with a smaller batch know this error by its first words.
        raise error("CUDA out of memory. unscathed raised this error as a planned fault")


@injects("collective_error")
class FailCollective(Injector):
    def strike(self, fault: Fault) -> None:
        raise CollectiveError("unscathed failed this collective as a planned fault")


# A rank must die of its node's loss, and of nothing else.
@injects("hang", "node_loss")
class Hang(Injector):
    def strike(self, fault: Fault) -> None:
        while True:
            time.sleep(3600)


@injects("deadlock")
class Deadlock(Injector):
    def strike(self, fault: Fault) -> None:
        # A call through PyDLL keeps the GIL.
        libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
        libc.pthread_mutex_init(mutex, None)
        while True:
            libc.pthread_mutex_lock(mutex)


@injects("kill_supervisor", "partition", "stop_cell", "start_cell")
class StruckElsewhere(Injector):
    def strike(self, fault: Fault) -> None:
        """The harness kills the supervisor or cuts the node off. The job does its own actions."""
