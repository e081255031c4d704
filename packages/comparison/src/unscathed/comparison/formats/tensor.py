"""A tensor that lies in files, whole or as blocks. Making or reshaping one reads no data."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from unscathed.comparison.formats import limits
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.sources import Source, Span
from unscathed.core import TensorView, digest
from unscathed.core.dtypes import DTYPES
from unscathed.core.memory import join

Shape = tuple[int, ...]


class Block(NamedTuple):
    """The part of a tensor that starts at `origin`. Offset and strides are in bytes."""

    source: Source
    offset: int
    origin: Shape
    shape: Shape
    strides: Shape


class Replica(NamedTuple):
    """A copy that must equal the one in use."""

    kept: "Tensor"
    other: "Tensor"
    where: str


class Sharding(NamedTuple):
    """Where a rank's shard belongs. A placement is a kind, an axis and a split factor.

    A ShardedTensor has no mesh and no placements, and its coordinate is the shard's origin.
    """

    shape: Shape
    mesh: Shape
    coordinate: Shape
    placements: tuple[tuple[str, int, int], ...]
    rank: int


@dataclass(slots=True, eq=False)
class Tensor:
    dtype: str
    shape: Shape
    blocks: tuple[Block, ...]
    replicas: tuple[Replica, ...] = ()
    sharding: Sharding | None = None
    # It holds positions, which no rule loosens.
    exact: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize

    @property
    def digest(self) -> str:
        return digest(self.view())

    def view(self, widened_to: str | None = None) -> TensorView:
        dtype = widened_to or self.dtype
        tiles = [
            (b.origin, TensorView(b.source.memory(), self.dtype, b.shape, b.strides, b.offset))
            for b in self.blocks
        ]
        if len(tiles) == 1 and dtype == self.dtype:
            return tiles[0][1]
        return join(dtype, self.shape, tiles)

    def blocks_at(self, origin: Sequence[int]) -> list[Block]:
        """The blocks, as parts of a larger tensor in which this one starts at `origin`."""
        return [
            block._replace(origin=tuple(a + b for a, b in zip(block.origin, origin, strict=True)))
            for block in self.blocks
        ]

    def narrow(self, axis: int, start: int, length: int) -> "Tensor":
        blocks = []
        for source, offset, origin, shape, strides in self.blocks:
            first, end = max(start, origin[axis]), min(start + length, origin[axis] + shape[axis])
            if first < end:
                offset += (first - origin[axis]) * strides[axis]
                origin, shape = put(origin, axis, first - start), put(shape, axis, end - first)
                blocks.append(Block(source, offset, origin, shape, strides))
        return Tensor(self.dtype, put(self.shape, axis, length), tuple(blocks))

    def with_axes(self, axes: Sequence[int]) -> "Tensor":
        """Reorder the axes. Any that is left out must have size 1."""

        def pick(numbers: Shape) -> Shape:
            return tuple(numbers[axis] for axis in axes)

        blocks = (
            Block(b.source, b.offset, pick(b.origin), pick(b.shape), pick(b.strides))
            for b in self.blocks
        )
        return Tensor(self.dtype, pick(self.shape), tuple(blocks))


def put(numbers: Shape, axis: int, number: int) -> Shape:
    return (*numbers[:axis], number, *numbers[axis + 1 :])


def counts(numbers: Iterable[object]) -> Shape:
    """A shape, strides or an origin, as read from a file."""
    found = tuple(numbers)
    if len(found) > limits.AXES:
        raise Damaged(f"has a tensor of {len(found):,} axes; the limit is {limits.AXES}")
    if not all(type(number) is int and 0 <= number < 1 << 58 for number in found):
        raise Damaged("is damaged: a size, stride or offset is negative, too large or no integer")
    return shared(found)


def stored(
    span: Span,
    dtype: str,
    shape: Iterable[object],
    strides: Iterable[object] | None = None,
    offset: object = 0,
) -> Tensor:
    """A tensor in `span`, row-major by default. Strides and offset are in elements."""
    sizes = counts(shape)
    origin, steps, reach = _layout(
        sizes, None if strides is None else counts(strides), DTYPES[dtype].itemsize
    )
    start = counts([offset])[0] * DTYPES[dtype].itemsize if offset != 0 else 0
    if not reach:
        return Tensor(dtype, sizes, ())
    start = span.part(start, reach, f"a tensor of shape {list(sizes)}").start
    return Tensor(dtype, sizes, (Block(span.source, start, origin, sizes, steps),))


@functools.lru_cache(maxsize=4096)
def shared(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """One object for equal tuples. Among 100,000 tensors, most shapes and tags recur."""
    return items


@functools.lru_cache(maxsize=4096)
def _layout(shape: Shape, strides: Shape | None, itemsize: int) -> tuple[Shape, Shape, int]:
    """The origin, the strides in bytes, and how many bytes the elements span."""
    if not all(shape):
        return (), (), 0
    if strides is None:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return (0,) * len(shape), tuple(s * itemsize for s in strides), (last + 1) * itemsize
