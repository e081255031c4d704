"""Marks: empty files by which the processes of an unmodified job tell each other what happened.

They lie in one run's shared folder. Standard library only.
"""

import contextlib
import os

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
CAN_REACT = "can-react-{}"
"""The victim has another thread or a timer, which may notice that it hangs."""
TO_GUARD = "to-guard"
ANNOUNCING = os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK | os.O_DSYNC
"""The flags of an open by which the probe tells the guard that this file is about to be written."""
SECRETS = "secrets"
"""Not a mark but JSON Lines: the secrets that the probe has found among the job's variables."""


def mark(shared: str, name: str) -> None:
    os.close(os.open(os.path.join(shared, name), os.O_CREAT | os.O_WRONLY, 0o600))


def is_marked(shared: str, name: str) -> bool:
    return os.path.exists(os.path.join(shared, name))


def mark_fired(shared: str, index: int, program: str, pid: int) -> None:
    mark(shared, STRUCK.format(index, program))
    with contextlib.suppress(FileExistsError):
        os.symlink(str(pid), os.path.join(shared, VICTIM.format(index)))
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
