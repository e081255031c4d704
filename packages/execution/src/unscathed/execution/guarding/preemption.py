"""Sending a signal to a rank's process group, as torchrun and a terminal do.

The reaper sends it, since a data loader's worker takes SIGTERM from its parent for a request to
leave in order.
"""

import contextlib
import os
import time

import psutil

# We wait for the deaths, so that the rank hears of them at the same moment in every run.
_LONGEST_DEATH_S = 1.0


def signal_rest_of_group(rank: int, number: int) -> None:
    """Only what the rank has started. A shell that started the rank may share its group."""
    with contextlib.suppress(psutil.Error):
        group, dying = os.getpgid(rank), []
        for process in psutil.Process(rank).children(recursive=True):
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(process.pid) == group:
                    process.send_signal(number)
                    dying.append(process)
        deadline = time.monotonic() + _LONGEST_DEATH_S
        while (dying := list(filter(_is_alive, dying))) and time.monotonic() < deadline:
            time.sleep(0.005)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False
