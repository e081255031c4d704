"""From a plan that fails to a minimal one.

It is greedy and tries no plan twice, since each try is a training run.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from unscathed.core.faults.fault import Fault, Faults

P = TypeVar("P", bound=Hashable)


def shrink_plan(
    plan: P,
    simpler: Callable[[P], Iterable[P]],
    fails: Callable[[P], bool],
    has_time: Callable[[], bool],
) -> tuple[P, bool]:
    """The simplest plan that was seen to fail, and whether all simpler ones were tried."""
    tried = {plan}
    while True:
        for candidate in simpler(plan):
            if candidate in tried:
                continue
            if not has_time():
                return plan, False
            tried.add(candidate)
            if fails(candidate):
                plan = candidate
                break
        else:
            return plan, True


def simpler_faults(faults: Faults) -> Iterator[Faults]:
    """Fewer faults, then plainer ones, then earlier ones."""
    size = len(faults)
    while size:
        yield from (faults[:at] + faults[at + size :] for at in range(0, len(faults), size))
        size //= 2
    for at, fault in enumerate(faults):
        yield from ((*faults[:at], plainer, *faults[at + 1 :]) for plainer in _plainer(fault))
    first = min((fault.step for fault in faults), default=0)
    for by in range(first, 0, -1):
        yield tuple(replace(fault, step=fault.step - by) for fault in faults)


def _plainer(fault: Fault) -> Iterator[Fault]:
    if fault.is_action:
        return
    yield replace(fault, kind="kill", factor=None, steps=None, wake=False, delay=None)
    yield replace(fault, wake=False, delay=None)
    if fault.engine is None:
        yield replace(fault, point=fault.traits.points[0])
        yield replace(fault, rank=0)
