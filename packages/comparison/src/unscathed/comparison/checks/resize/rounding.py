"""How far apart the tensors of two sizes are, as a share of their norms."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from unscathed.comparison.history.inferred.values import name_of
from unscathed.comparison.history.inferred.wholes import State, Whole, distance, keys_of, pairings
from unscathed.core.shard_sums import Sums

Pairs = Mapping[str, tuple[Sums, Sums]]


class Apart(NamedTuple):
    """The tensor that is farthest off."""

    share: float
    key: str = ""


def paired(expected: State, found: State, part: str, rearranged: Collection[str]) -> Pairs:
    """Each tensor's sums on both sides. Those that are in another order keep only their norm."""
    moved, pairs = {name_of(key).partition("/")[0] for key in rearranged}, {}
    for key in keys_of(expected, part):
        a, b = Whole.of(expected, key), Whole.of(found, key)
        if not a.shards or (not b.shards and part != "gradients"):
            continue
        options = pairings(a, b)
        if name_of(key).partition("/")[0] in moved:
            options = [(_norm_alone(x), _norm_alone(y)) for x, y in options if b.shards]
        if options:
            pairs[key] = min(options, key=lambda pair: distance(*pair) / (_norm(pair[0]) or 1))
    return pairs


def farthest(pairs: Pairs, floor: float, scale: float = 1.0) -> Apart:
    """A tensor may be all rounding, so `floor` times the norm of them all is added to its own."""
    total = math.hypot(*(_norm(a) for a, _ in pairs.values()))
    shares = (
        Apart(distance(a, b, scale) / (scale * (_norm(a) + floor * total) or math.ulp(0)), key)
        for key, (a, b) in pairs.items()
    )
    return max(shares, default=Apart(0.0))


def ratio_of_norms(pairs: Pairs) -> float:
    expected, found = (math.hypot(*map(_norm, side)) for side in zip(*pairs.values(), strict=True))
    return found / expected if expected else math.inf


def changes(before: Pairs, after: Pairs) -> Pairs:
    """What an update has added to each tensor, on both sides."""
    return {
        key: (_less(after[key][0], before[key][0]), _less(after[key][1], before[key][1]))
        for key in before.keys() & after.keys()
    }


def _less(a: Sums, b: Sums) -> Sums:
    projections = tuple(x - y for x, y in zip(a.projections, b.projections, strict=True))
    squares = sum(abs(projection) ** 2 for projection in projections) / len(projections)
    return a._replace(projections=projections, squares=squares)


def _norm(sums: Sums) -> float:
    return math.sqrt(sums.squares)


def _norm_alone(sums: Sums) -> Sums:
    return sums._replace(projections=(0j,) * len(sums.projections))
