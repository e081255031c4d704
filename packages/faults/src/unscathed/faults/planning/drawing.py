"""Faults at random, from a seed. Each leaves time to recover, so the next finds its victim."""

import random
from collections.abc import Iterator
from typing import Any

from unscathed.core.faults.fault import Fault
from unscathed.core.faults.kinds import SEARCHED_KINDS, Kind
from unscathed.core.faults.points import AFTER_COMMIT, BEFORE_COMMIT, ENGINE_POINTS

# Every member reaches these in every step, even one that has no micro-batch.
_SURE_POINTS = ("step_start", "before_allreduce", "in_allreduce", "before_commit", "after_commit")
_STEPS_APART = 3
FAULT_FREE_TAIL = 4


def draw_faults(
    seed: int, steps: int, cells: int, ranks_per_cell: int, engines: int
) -> list[Fault]:
    """Crashes alone. Cells and engines take turns."""
    draw, faults = random.Random(seed), list[Fault]()
    step = draw.randint(1, 2)
    while step < steps - 1:
        kind = draw.choice(["kill", "exit", "segfault"])
        if len(faults) % 2:
            point, engine = draw.choice(ENGINE_POINTS), draw.randrange(engines)
            faults.append(Fault(kind, step=step, point=point, engine=engine))
        else:
            cell, rank = draw.randrange(cells), draw.randrange(ranks_per_cell)
            point = draw.choice(_SURE_POINTS)
            faults.append(Fault(kind, step=step, point=point, cell=cell, rank=rank))
        step += _STEPS_APART + draw.randint(0, 1)
    return faults


def draw_soak(seed: int, steps: int, cells: int, ranks_per_cell: int, engines: int) -> list[Fault]:
    """Every kind that a job can come through, for a job that saves after each odd step."""
    soak, faults, step = _Soak(seed, cells, ranks_per_cell, engines), list[Fault](), 1
    for kind in soak.kinds():
        incident, step = soak.incident(kind, step)
        if incident[-1].step + (incident[-1].delay is not None) < steps - FAULT_FREE_TAIL:
            faults += incident
        elif faults or steps <= FAULT_FREE_TAIL + 1:
            break
        else:
            step = 1
    return faults


class _Soak:
    # In a larger mode, the other cells run no micro-batch.
    _WORKING_CELLS = 6

    def __init__(self, seed: int, cells: int, ranks_per_cell: int, engines: int) -> None:
        self._draw = random.Random(seed)
        self._cells, self._ranks, self._engines = cells, ranks_per_cell, engines

    def kinds(self) -> Iterator[Kind]:
        """Like cards from a deck, so that a short run has no kind twice."""
        while True:
            yield from self._draw.sample(SEARCHED_KINDS, len(SEARCHED_KINDS))

    def incident(self, kind: Kind, step: int) -> tuple[list[Fault], int]:
        """Its faults, from `step` on, and the step by which the job is whole again."""
        draw = self._draw
        if kind.strikes_a_save:
            return [Fault(kind.name, step=step | 1)], (step | 1) + 1
        if kind.ends_a_rank and self._engines and draw.random() < 0.4:
            point, engine = draw.choice(ENGINE_POINTS), draw.randrange(self._engines)
            return [Fault(kind.name, step=step, point=point, engine=engine)], step + 1
        cell = draw.randrange(min(self._cells, self._WORKING_CELLS))
        at: dict[str, Any] = {"step": step, "cell": cell, "rank": draw.randrange(self._ranks)}
        if kind.evidence == "none":
            return [Fault(kind.name, **at)], step + 1
        if kind.takes("factor"):
            point, factor = draw.choice(["forward", "backward"]), draw.choice([1.5, 2.0, 3.0])
            return [Fault(kind.name, point=point, factor=factor, steps=2, **at)], step + 1
        if kind.stops_nothing:
            return [Fault(kind.name, **at)], step + 1
        at["wake"] = kind.takes("wake") and draw.random() < 0.5
        if kind.signal and draw.random() < 0.3:
            # It lands in this step or the next, and may be noticed in the one after.
            return [Fault(kind.name, delay="random", **at)], step + 4
        point = draw.choice([*BEFORE_COMMIT, *AFTER_COMMIT, *["save", "save"][: 2 * (step % 2)]])
        if point == "save":
            at["cell"] = self._cells - 1
        fault = Fault(kind.name, point=point, **at)
        heal_step = step + (1 if point in BEFORE_COMMIT else 2)
        if kind.victim == "all ranks":
            # The losses are noticed one by one, which can use up the next step's first attempt.
            return [fault], heal_step
        if kind.strikes_the_job or self._cells == 1:
            return [fault], step + 1
        if draw.random() < 0.3:
            return [fault, self._inside_heal(heal_step, fault.cell)], heal_step + 2
        return [fault], heal_step + 1

    def _inside_heal(self, step: int, joiner: int) -> Fault:
        draw, donor = self._draw, 0 if joiner else 1
        point, cell = draw.choice(
            [
                ("heal_send", donor),
                ("heal_receive", joiner),
                ("connect", donor),
                ("connect", joiner),
            ]
        )
        kinds = [k for k in SEARCHED_KINDS if k.victim == "rank" and not k.stops_nothing]
        kind = draw.choice([k for k in kinds if point in k.points])
        return Fault(kind.name, step=step, point=point, cell=cell, rank=draw.randrange(self._ranks))
