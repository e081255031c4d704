"""Putting the ranks' shards of a tensor together, from their sums alone."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.values import part_of
from unscathed.core.shard_sums import HELD, MODULUS, PROJECTIONS, Shard, Sums, added

State = Mapping[int, Update]
"""One update, by rank."""


class Whole:
    """One tensor on all the ranks that hold any of it."""

    def __init__(self, shards: Mapping[int, Shard]) -> None:
        self.shards = {rank: shard for rank, shard in shards.items() if math.prod(shard.shape)}
        self.has_layout = all(shard.whole is not None for shard in self.shards.values())

    @classmethod
    def of(cls, state: State, key: str) -> "Whole":
        values = {rank: update.shards.get(key) for rank, update in state.items()}
        return cls({rank: value for rank, value in values.items() if isinstance(value, Shard)})

    @property
    def dtypes(self) -> set[str]:
        return {shard.dtype for shard in self.shards.values()}

    @property
    def shapes(self) -> set[tuple[int, ...]]:
        """Of the whole if that is known, and else of the shards."""
        return {shard.whole or shard.shape for shard in self.shards.values()}

    @property
    def is_copied(self) -> bool:
        """Whether all ranks that hold it have the same."""
        return len({(shard.shape, shard.sums.digest) for shard in self.shards.values()}) == 1

    @property
    def is_covered(self) -> bool:
        """Whether shards with a layout make up the whole, with no gap and no overlap."""
        held = sum(math.prod(shard.shape) for shard in self._regions())
        return self.has_layout and all(held == math.prod(shape) for shape in self.shapes)

    def odd_copy(self) -> tuple[int, int] | None:
        """A rank whose shard is unlike that of a lower one in the same region, and that one."""
        first: dict[str, int] = {}
        for rank, shard in sorted(self.shards.items()):
            other = first.setdefault(shard.region, rank)
            if shard.sums.digest != self.shards[other].sums.digest:
                return rank, other
        return None

    def readings(self) -> list[tuple[tuple[int, ...], Sums]]:
        """Its shape and sums. With no layout, those of each way to put the shards side by side."""
        if self.has_layout:
            return [(min(self.shapes, default=()), added([s.sums for s in self._regions()]))]
        shards = [shard for _, shard in sorted(self.shards.items())]
        distinct = list({shard.sums.digest: shard for shard in shards}.values())
        axes = range(min(len(shard.shape) for shard in shards))
        return [_joined(chosen, axis) for chosen in (distinct, shards) for axis in axes]

    def _regions(self) -> list[Shard]:
        return list({s.region: s for _, s in sorted(self.shards.items(), reverse=True)}.values())


def keys_of(state: State, *parts: str) -> list[str]:
    keys = dict.fromkeys(key for update in state.values() for key in update.shards)
    return [key for key in keys if part_of(key) in parts]


def pairings(a: Whole, b: Whole) -> list[tuple[Sums, Sums]]:
    """Those readings of the two whose shapes are nearest. With padding they are not equal."""
    pairs = [
        (_misfit(first, second), x, y)
        for (first, x), (second, y) in itertools.product(a.readings(), b.readings())
    ]
    least = min(misfit for misfit, _, _ in pairs)
    return [(x, y) for misfit, x, y in pairs if misfit == least]


def distance(a: Sums, b: Sums, scale: float = 1.0) -> float:
    """An estimate of the norm of `b` less `scale` times `a`."""
    pairs = zip(a.projections, b.projections, strict=True)
    apart = math.sqrt(sum(abs(y - scale * x) ** 2 for x, y in pairs) / PROJECTIONS)
    found = max(apart, abs(math.sqrt(b.squares) - abs(scale) * math.sqrt(a.squares)))
    return found if math.isfinite(apart + b.squares) else math.inf


def differing_row(a: Sums, b: Sums, rows: int) -> int | None:
    """If the two differ in just one."""
    digest, by_row = b.digest - a.digest, b.by_row - a.by_row
    return next((row for row in range(rows) if not (row * digest - by_row) % MODULUS), None)


def outline(updates: Sequence[Update]) -> Update:
    """All ranks' updates as one, whose values do not depend on the layout."""
    state, values = dict(enumerate(updates)), {}
    for key in keys_of(state, "weights", "optimizer", "lr"):
        if (whole := Whole.of(state, key)).shards:
            values[key] = f"{whole.readings()[0][1].unordered:x}"
        elif (text := updates[0].shards.get(key, HELD)) != HELD:
            values[key] = str(text)
    clues = {key: value for key, value in updates[0].clues.items() if part_of(key) == "scheduler"}
    return dataclasses.replace(updates[0], state=values, clues=clues, optimizer=0)


def _joined(shards: Sequence[Shard], axis: int) -> tuple[tuple[int, ...], Sums]:
    *offsets, length = itertools.accumulate((shard.shape[axis] for shard in shards), initial=0)
    shape = (*shards[0].shape[:axis], length, *shards[0].shape[axis + 1 :])
    return shape, added([s.sums.shifted(axis, at) for s, at in zip(shards, offsets, strict=True)])


def _misfit(a: tuple[int, ...], b: tuple[int, ...]) -> int:
    if len(a) != len(b):
        return abs(math.prod(a) - math.prod(b))
    return sum(abs(x - y) for x, y in zip(a, b, strict=True))
