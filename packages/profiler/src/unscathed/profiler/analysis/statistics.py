"""Order statistics that leave the suspect out, and two tests of whether something recurs."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unscathed.profiler.analysis.table import Floats, Ints

Flags = NDArray[np.bool_]

# How often a step looks slow on a rank that is, and at most on one that is not.
_IF_SLOW, _IF_SOUND = 0.85, 0.2
_FALSE_ALARMS = 1e-3


def quantile(values: Floats, share: float, axis: int) -> Floats:
    """The lower of the two nearest values, without the NaNs. NumPy's own loops in Python."""
    count = np.count_nonzero(~np.isnan(values), axis=axis, keepdims=True)
    at = (np.maximum(count - 1, 0) * share).astype(np.int64)
    return np.take_along_axis(np.sort(values, axis=axis), at, axis=axis)


def of_the_others(values: Floats, share: float) -> Floats:
    """For [shard, replica, step], that quantile of the other replicas, rounded up. NaN if none."""
    ordered = np.sort(values, axis=1)
    count = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    at = np.ceil(np.maximum(count - 2, 0) * share).astype(np.int64)
    lower, upper = (np.take_along_axis(ordered, index, axis=1) for index in (at, at + 1))
    return np.where(count < 2, np.nan, np.where(values <= lower, upper, lower))


def scatter(ratios: Floats) -> Floats:
    """How far a shard's logarithms move from step to step, as a standard deviation."""
    moves = np.abs(np.diff(np.log(ratios), axis=-1)).reshape(len(ratios), 1, -1)
    return np.nan_to_num(quantile(moves, 0.5, axis=-1)) * 1.4826 / math.sqrt(2)


def evidence_needed(chances: int) -> float:
    """The logarithm of the odds that it takes, with so many chances to be wrong."""
    return math.log(chances / _FALSE_ALARMS)


class Runs(NamedTuple):
    evidence: Floats
    start: Ints
    stop: Ints


def strongest_run(is_slow: Flags, is_known: Flags) -> Runs:
    """Along the last axis, the steps in a row that speak most for a slowdown: a CUSUM test."""
    speaks_for = math.log(_IF_SLOW / _IF_SOUND)
    against = math.log((1 - _IF_SLOW) / (1 - _IF_SOUND))
    total = np.cumsum(np.where(is_slow, speaks_for, against) * is_known, axis=-1)
    total = np.concatenate([np.zeros_like(total[..., :1]), total], axis=-1)
    gain = total - np.minimum.accumulate(total, axis=-1)
    stop = gain.argmax(axis=-1)
    positions = np.arange(total.shape[-1])
    start = np.where((gain == 0) & (positions <= stop[..., None]), positions, 0).max(axis=-1)
    return Runs(gain.max(axis=-1), start, stop)


def evidence_of_bias(counts: NDArray[Any]) -> Floats:
    """For [shard, replica], against the view that each event picks a replica at random."""
    total = counts.sum(axis=1, keepdims=True)
    fair, rest = total / counts.shape[1], total - counts
    # Chernoff's bound on the binomial tail.
    own = counts * np.log(counts / fair)
    others = np.where(rest > 0, rest * np.log(rest / (total - fair)), 0)
    return np.where(counts > fair, own + others, 0)
