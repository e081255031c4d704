"""Sums over one rank's shard of a tensor, which add up to the same whatever the layout.

Each element counts by its bits and by its index in the whole tensor, and zeros count for nothing.
docs/resizing.md has the method. Standard library only.
"""

import cmath
import functools
import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

MODULUS = 2**64
PROJECTIONS = 4

HELD = "held"
"""Recorded in place of sums, for a parameter that this rank's optimizer updates."""


@functools.cache
def axis_base(axis: int) -> int:
    """An element's weight is the product of each axis's base, to the power of its index."""
    # No number has a longer period under this modulus than one that leaves 5 of 8.
    return random.Random(f"base {axis}").getrandbits(60) * 8 + 5


@functools.cache
def axis_frequencies(axis: int) -> tuple[float, ...]:
    """In each projection, how far one step along this axis turns an element's weight."""
    source = random.Random(f"frequencies {axis}")
    return tuple(source.uniform(0, math.tau) for _ in range(PROJECTIONS))


class Sums(NamedTuple):
    # Equal just if the same bits lie at the same indices.
    digest: int
    # The same with each term multiplied by its row, which tells in which row two tensors differ.
    by_row: int
    # Equal just if the same bits are there, in any order.
    unordered: int
    # Of the values as numbers, which tell how far apart two tensors are.
    squares: float
    projections: tuple[complex, ...]

    def shifted(self, axis: int, offset: int) -> "Sums":
        """Those of the same elements, if they lay further along that axis."""
        factor = pow(axis_base(axis), offset, MODULUS)
        by_row = self.by_row + (offset * self.digest if axis == 0 else 0)
        turns = (cmath.exp(1j * frequency * offset) for frequency in axis_frequencies(axis))
        return self._replace(
            digest=self.digest * factor % MODULUS,
            by_row=by_row * factor % MODULUS,
            projections=tuple(p * turn for p, turn in zip(self.projections, turns, strict=True)),
        )


def added(parts: Sequence[Sums]) -> Sums:
    return Sums(
        sum(part.digest for part in parts) % MODULUS,
        sum(part.by_row for part in parts) % MODULUS,
        sum(part.unordered for part in parts) % MODULUS,
        sum(part.squares for part in parts),
        tuple(sum(part.projections[at] for part in parts) for at in range(PROJECTIONS)),
    )


class Shard(NamedTuple):
    """What one rank holds of a tensor."""

    dtype: str
    shape: tuple[int, ...]
    # The shape of the whole, and which part of it this is. None and empty if that is not known.
    # The sums then go by the shard's own indices.
    whole: tuple[int, ...] | None
    region: str
    sums: Sums

    def as_json(self) -> list[Any]:
        *exact, projections = self.sums
        return [*self[:-1], *exact, [[number.real, number.imag] for number in projections]]

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Shard":
        dtype, shape, whole, region, digest, by_row, unordered, squares, pairs = fields
        projections = tuple(complex(*pairs[at]) for at in range(PROJECTIONS))
        sums = Sums(int(digest), int(by_row), int(unordered), float(squares), projections)
        whole = None if whole is None else tuple(map(int, whole))
        return cls(str(dtype), tuple(map(int, shape)), whole, str(region), sums)
