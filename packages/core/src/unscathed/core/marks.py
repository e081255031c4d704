"""Marks: empty files by which the processes of an unmodified job tell each other what happened.

They lie in one run's shared folder. Standard library only.
"""

import contextlib
import os
import time
from collections.abc import Sequence

FIRED = "fired-{}"
RESTARTED = "restarted-{}"
"""The program that a fault struck has been started again, by us or by the job's launcher."""
WENT_ON = "went-on-{}"
"""The survivors have made a step without the replica that a fault struck."""
REACHED_END = "reached-end"
HAS_OPTIMIZER = "has-optimizer"
TRAINED = "trained-{}"
"""A process that began after that many faults has made its first update."""
KILLING = "killing-{}"
"""The job has outlived that fault in storage, and is killed to see what it has left."""
STRUCK = "struck-{}-{}"
"""That fault has struck this program, which is a digest of its command line."""
VICTIM = "victim-{}"
"""Not a mark but a link, whose target is the id of the process that the fault has struck."""
STOP_JOB = "stop-job-{}"
"""The harness is to kill all of the job at once, and start it again."""
END_JOB = "end-job-{}"
"""The start after that many faults has done all that is wanted of it, and is to be ended."""
CAN_REACT = "can-react-{}"
"""The victim has another thread or a timer, which may notice that it hangs."""
VICTIM_NODE = "victim-node-{}"
"""A link to the number of the node that this fault is to strike. The harness does so."""
CUT = "cut"
"""A link while a node is to be cut off: the fault, the node, and the count of commands."""
HAS_CUT = "has-cut-{}-{}"
"""That command has done its part in that partition."""
IS_CUT_OFF = "is-cut-off-{}"
"""All have, so the victim may go on."""
PREEMPTED = "preempted-{}"
"""The scheduler is to send this fault's signal."""
SIGNALLED = "signalled-{}-{}"
"""It has done so on that node."""
RANK_EXITED = "rank-exited-{}"
"""A rank that began after that many faults has ended by itself."""
TIMEOUT = "timeout"
"""A link to the seconds after which the job's collectives fail, if it has chosen that."""

TO_GUARD = "to-guard"
ANNOUNCING = os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK | os.O_DSYNC
"""The flags of an open by which the probe tells the guard that this file is about to be written."""
SECRETS = "secrets"
"""Not a mark but JSON Lines: the secrets that the probe has found among the job's variables."""


def mark(shared: str, name: str) -> None:
    os.close(os.open(os.path.join(shared, name), os.O_CREAT | os.O_WRONLY, 0o600))


def is_marked(shared: str, name: str) -> bool:
    return os.path.exists(os.path.join(shared, name))


def link(shared: str, name: str, value: object) -> None:
    """A mark with a value, which appears whole. The first value stays."""
    with contextlib.suppress(FileExistsError):
        os.symlink(str(value), os.path.join(shared, name))


def read_link(shared: str, name: str) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        return os.readlink(os.path.join(shared, name))
    return None


def await_marks(shared: str, names: Sequence[str], limit_s: float) -> None:
    deadline = time.monotonic() + limit_s
    while not all(is_marked(shared, name) for name in names) and time.monotonic() < deadline:
        time.sleep(0.002)


def mark_fired(shared: str, index: int, program: str, pid: int) -> None:
    mark(shared, STRUCK.format(index, program))
    link(shared, VICTIM.format(index), pid)
    mark(shared, FIRED.format(index))


def tell_guard(shared: str, *words: object) -> bool:
    """Send a message to this process's guard, and return its yes or no.

    The message is the name of a file that never exists. The guard sees each open, and answers it.
    """
    try:
        os.open(os.path.join(shared, ",".join(map(str, [TO_GUARD, *words]))), os.O_WRONLY)
    except FileExistsError:
        return True
    except FileNotFoundError:
        pass
    return False


def faults_fired(shared: str) -> int:
    count = 0
    while is_marked(shared, FIRED.format(count)):
        count += 1
    return count
