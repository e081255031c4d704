"""Faults at random, from a seed."""

import random

from unscathed.faults.fault import ENGINE_POINTS, Fault
from unscathed.faults.strike import STRIKES

# Every member reaches these in every step.
_POINTS = ("step_start", "before_allreduce", "in_allreduce", "before_commit", "after_commit")
# A lost cell is a member again by then, so each fault finds its victim.
_STEPS_APART = 3


def draw_faults(
    seed: int, steps: int, cells: int, ranks_per_cell: int, engines: int
) -> list[Fault]:
    """Cells and engines take turns."""
    draw, faults = random.Random(seed), list[Fault]()
    step = draw.randint(1, 2)
    while step < steps - 1:
        kind = draw.choice(list(STRIKES))
        if len(faults) % 2:
            point, engine = draw.choice(ENGINE_POINTS), draw.randrange(engines)
            faults.append(Fault(kind, step=step, point=point, engine=engine))
        else:
            cell, rank = draw.randrange(cells), draw.randrange(ranks_per_cell)
            faults.append(Fault(kind, step=step, point=draw.choice(_POINTS), cell=cell, rank=rank))
        step += _STEPS_APART + draw.randint(0, 1)
    return faults
