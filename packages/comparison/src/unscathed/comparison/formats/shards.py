"""Putting a tensor together from its ranks' shards."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from unscathed.comparison.formats import arithmetic
from unscathed.comparison.formats.contents import Item, Unreadable
from unscathed.comparison.formats.tensor import Block, Replica, Shape, Tensor, put
from unscathed.core.errors import UsageError
from unscathed.core.memory import require_exact_cover
from unscathed.core.text import listing

_RANKS_NAMED = 4


class Unjoinable(Exception):
    """Shards do not make up a whole tensor. The message says why."""


class MeshAxis(NamedTuple):
    name: str
    size: int
    combine: Callable[[list[Tensor]], Tensor]
    """Joins the shards along this axis, given in rank order."""


def join_shards(shards: Mapping[Shape, Tensor], axes: Sequence[MeshAxis]) -> Tensor:
    """Join shards that are keyed by their rank on each axis. The last axis is joined first."""
    for axis in reversed(axes):
        lines: defaultdict[Shape, dict[int, Tensor]] = defaultdict(dict)
        for coordinate, shard in shards.items():
            lines[coordinate[:-1]][coordinate[-1]] = shard
        for line in lines.values():
            require_ranks(axis.name, axis.size, line)
        shards = {
            rest: axis.combine([line[rank] for rank in range(axis.size)])
            for rest, line in lines.items()
        }
    return shards[()]


def require_ranks(axis: str, size: int, ranks: Iterable[int]) -> None:
    present = set(ranks)
    if any(not 0 <= rank < size for rank in present):
        raise Unjoinable(f"a shard's {axis} rank is not among the {size} that there are")
    if len(present) < size:
        candidates = range(min(size, len(present) + _RANKS_NAMED))
        absent = [str(rank) for rank in candidates if rank not in present][:_RANKS_NAMED]
        others = size - len(present) - len(absent)
        named = listing([*absent, f"{others} more"] if others else absent)
        raise Unjoinable(f"incomplete shards: {axis} has {size} ranks, and lacks rank {named}")


def tiled(dtype: str, shape: Shape, chunks: Iterable[tuple[Shape, Tensor]]) -> Tensor:
    """The tensor that chunks make up, each after its origin. Those in one place are replicas."""
    distinct: dict[tuple[Shape, Shape], Tensor] = {}
    replicas = []
    for origin, chunk in chunks:
        if chunk.dtype != dtype:
            raise Unjoinable(f"shards of {dtype} and {chunk.dtype} do not fit together")
        if not chunk.blocks:
            continue
        if (kept := distinct.setdefault((origin, chunk.shape), chunk)) is not chunk:
            replicas.append(Replica(kept, chunk, f"the chunks at {list(origin)}"))
    try:
        require_exact_cover(shape, distinct)
    except UsageError as error:
        raise Unjoinable(f"incomplete shards: {str(error).rstrip('.')}") from None
    blocks = (block for (origin, _), chunk in distinct.items() for block in chunk.blocks_at(origin))
    return Tensor(dtype, shape, tuple(blocks), tuple(replicas))


def tiled_or_unreadable(dtype: str, shape: Shape, chunks: Iterable[tuple[Shape, Tensor]]) -> Item:
    try:
        return tiled(dtype, shape, chunks)
    except Unjoinable as error:
        return Unreadable(str(error))


def interleaved(shards: list[Tensor], axis: int, turns: Iterable[tuple[int, int]]) -> Tensor:
    """Join along `axis`, by turns of a rank and a length. What is left follows in rank order."""
    _require_alike(shards, axis)
    taken, end = [0] * len(shards), 0
    blocks: list[Block] = []
    for rank, length in [*turns, *((rank, None) for rank in range(len(shards)))]:
        left = shards[rank].shape[axis] - taken[rank]
        if length is None:
            length = left
        if not 0 <= length <= left:
            raise Unjoinable(f"the shard of rank {rank} is too short along axis {axis}")
        origin = put((0,) * len(shards[rank].shape), axis, end)
        blocks += shards[rank].narrow(axis, taken[rank], length).blocks_at(origin)
        taken[rank] += length
        end += length
    return Tensor(shards[0].dtype, put(shards[0].shape, axis, end), tuple(blocks))


def summed(shards: list[Tensor]) -> Tensor:
    _require_alike(shards, None)
    if shards[0].dtype not in arithmetic.SUMMABLE:
        raise Unjoinable(f"partial sums in {shards[0].dtype} are not supported")
    return arithmetic.summed(shards)


def _require_alike(shards: list[Tensor], split_axis: int | None) -> None:
    def outline(shard: Tensor) -> tuple[str, int, list[int]]:
        others = [size for axis, size in enumerate(shard.shape) if axis != split_axis]
        return shard.dtype, len(shard.shape), others

    first = shards[0]
    if split_axis is not None and not 0 <= split_axis < len(first.shape):
        raise Unjoinable(f"a shard of shape {list(first.shape)} has no axis {split_axis}")
    for shard in shards:
        if outline(shard) != outline(first):
            raise Unjoinable(
                f"shards of {first.dtype}{list(first.shape)} and {shard.dtype}{list(shard.shape)} "
                "do not fit together"
            )
