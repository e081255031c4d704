"""Order statistics that leave the suspect out, and two tests of whether something recurs."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unscathed.profiler.analysis.table import Floats, Ints

Flags = NDArray[np.bool_]

MUCH_SLOWER = 1.5
_FALSE_ALARMS = 1e-3
# The test is at its best for this slowdown. Below its square root, a step speaks for none.
_SOUGHT = 1.2
# As the logarithm of the odds. It keeps a few steps, however slow, from naming a rank.
_MOST_FROM_A_STEP = 1.5
_LEAST_SCATTER = 0.1
_ENOUGH_FOR_A_MEDIAN = 4096


def quantile(values: Floats, share: float, axis: int) -> Floats:
    """A quantile that skips NaNs and rounds down. `np.nanquantile` would loop in Python."""
    count = np.count_nonzero(~np.isnan(values), axis=axis, keepdims=True)
    at = (np.maximum(count - 1, 0) * share).astype(np.int64)
    return np.take_along_axis(np.sort(values, axis=axis), at, axis=axis)


def of_the_others(values: Floats, share: float = 0.5) -> Floats:
    """For [shard, replica, step], that quantile of the other replicas. NaN if there are none."""
    ordered = np.sort(values, axis=1)
    count = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    outwards = np.floor if share < 0.5 else np.ceil
    at = outwards(np.maximum(count - 2, 0) * share).astype(np.int64)
    lower, upper = (np.take_along_axis(ordered, index, axis=1) for index in (at, at + 1))
    return np.where(count < 2, np.nan, np.where(values <= lower, upper, lower))


def scatter(logarithms: Floats) -> Floats:
    """How far a shard's values move from step to step, as a standard deviation."""
    some = logarithms[:, :: max(logarithms[0].size // _ENOUGH_FOR_A_MEDIAN, 1)]
    moves = np.abs(np.diff(some, axis=-1)).reshape(len(some), 1, -1)
    usual = np.nan_to_num(quantile(moves, 0.5, axis=-1)) * 1.4826 / math.sqrt(2)
    return np.maximum(usual, _LEAST_SCATTER)


def evidence_of_slowness(logarithms: Floats, deviation: Floats | float) -> Floats:
    """What each step's ratio adds to the logarithm of the odds that its rank is slow."""
    sought = math.log(_SOUGHT)
    odds: Floats = sought * (logarithms - sought / 2) / deviation**2
    return np.where(np.isnan(odds), 0.0, odds.clip(-_MOST_FROM_A_STEP, _MOST_FROM_A_STEP))


def least_seen(deviation: float, steps: int, needed: float) -> float:
    """The slowdown that, lasting for all the steps, gives half as much evidence again as needed."""
    sought = math.log(_SOUGHT)
    return math.exp(min(sought / 2 + 1.5 * needed / steps * deviation**2 / sought, 10))


def evidence_needed(chances: int) -> float:
    """The logarithm of the odds that it takes, with so many chances to be wrong."""
    return math.log(chances / _FALSE_ALARMS)


class Runs(NamedTuple):
    evidence: Floats
    start: Ints
    stop: Ints


def strongest_run(evidence: Floats) -> Runs:
    """Along the last axis, the steps in a row that speak most for a slowdown: a CUSUM test."""
    total = np.cumsum(evidence, axis=-1)
    total = np.concatenate([np.zeros_like(total[..., :1]), total], axis=-1)
    gain = total - np.minimum.accumulate(total, axis=-1)
    stop = gain.argmax(axis=-1)
    positions = np.arange(total.shape[-1])
    start = np.where((gain == 0) & (positions <= stop[..., None]), positions, 0).max(axis=-1)
    return Runs(gain.max(axis=-1), start, stop)


def is_over(evidence: Floats, stop: int) -> bool:
    """Whether the steps after one rank's run speak clearly against its going on."""
    return bool(evidence[stop:].sum() <= -3 * _MOST_FROM_A_STEP)


def evidence_of_bias(counts: NDArray[Any]) -> Floats:
    """For [shard, replica], the log odds against each event picking a replica at random."""
    total = counts.sum(axis=1, keepdims=True)
    fair, rest = total / counts.shape[1], total - counts
    # Chernoff's bound on the binomial tail.
    own = counts * np.log(counts / fair)
    others = np.where(rest > 0, rest * np.log(rest / (total - fair)), 0)
    return np.where(counts > fair, own + others, 0)
