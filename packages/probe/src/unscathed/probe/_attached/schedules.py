"""What a scheduler that follows a function of the job's would do in a longer run.

A job may resume such a scheduler by shifting its function, and not by restoring its count.
"""

import itertools
from collections.abc import Callable
from typing import Any

_AHEAD = sorted({*range(1, 33), *(2**power for power in range(25))})


def future_factors(scheduler: Any) -> list[object] | None:
    """This runs the job's code, so call it only once the job is over. None if it cannot be told."""
    try:
        functions, now = vars(scheduler)["lr_lambdas"], scheduler.last_epoch
        return [_sample(function, now) for function in functions]
    except Exception:
        return None


def _sample(function: Callable[[int], float], now: int) -> list[tuple[int, float]]:
    """Its values at some steps ahead, and the very step at which it first changes after each."""

    def factor(ahead: int) -> float:
        return float(function(now + ahead))

    samples = [(ahead, factor(ahead)) for ahead in _AHEAD]
    for (low, before), (high, after) in itertools.pairwise(list(samples)):
        while before != after and high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if factor(middle) == before else (low, middle)
        samples.append((high, after))
    return samples
