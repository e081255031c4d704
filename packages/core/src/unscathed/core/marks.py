"""Marks: empty files by which the processes of an unmodified job tell each other what happened.

They lie in one run's shared folder. Standard library only.
"""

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
KILLING = "killing"
PREEMPTING = "preempting"
"""The process that makes this mark asks its reaper to send SIGTERM to the rest of its group."""
CUT = "cut-{}"
"""Not a mark but JSON: whose writes that fault cuts, at which size, and whether that kills."""
PROBES_OWN_READ = os.O_DSYNC
"""A flag that means nothing in a read, and tells the reaper that it is not the job's."""
SECRETS = "secrets"
"""Not a mark but JSON Lines: the secrets that the probe has found among the job's variables."""


def mark(shared: str, name: str) -> None:
    os.close(os.open(os.path.join(shared, name), os.O_CREAT | os.O_WRONLY, 0o600))


def is_marked(shared: str, name: str) -> bool:
    return os.path.exists(os.path.join(shared, name))


def faults_fired(shared: str) -> int:
    count = 0
    while is_marked(shared, FIRED.format(count)):
        count += 1
    return count
