"""The names of the stages, and the constants of the stored timings."""

from typing import Any

Record = dict[str, Any]
"""One rank's timings of one step. docs/stragglers.md lists the fields."""

FORMAT = 1
EVENT = "timings"

# After a change of members, the steps that are left out, and then the fewest that can be judged.
WARM_UP_STEPS, FEWEST_STEPS = 2, 12
LEAST_LOSS = 0.01
"""The share of a step that a slow stage must cost to be named."""
MILD = 1.4
"""Up to this, the cores of a shared host slow down by themselves for seconds at a time."""
WORTH_RECALLING_S = 60
"""How long a slowdown must last, if it is mild or over. A shared host has many short ones."""

DATA, FORWARD, BACKWARD, OPTIMIZER = "data", "forward", "backward", "optimizer"
ATTENTION, MOE, GC = "attention", "moe", "gc"
COMMUNICATION, WAITING = "communication", "waiting"
QUEUED = "queued"
"""Ready to run, with no core to run on."""
OTHER = "other"

GROUP_PREFIX = f"{COMMUNICATION} "
"""A timer of this name and a group's is for that group's collectives."""

# A mark is a byte: twice a timer's number as it starts, and one more as it stops.
MOST_TIMERS = 128
TICK = 0
"""A mark that starts and stops nothing."""


def place_in_a_step(stage: str) -> tuple[int, str]:
    """A sort key. The job's own stages follow the optimizer's."""
    order = (DATA, FORWARD, ATTENTION, MOE, BACKWARD, OPTIMIZER, None)
    known = (*order, GC, COMMUNICATION, WAITING, QUEUED, OTHER)
    return known.index(stage if stage in known else None), stage
