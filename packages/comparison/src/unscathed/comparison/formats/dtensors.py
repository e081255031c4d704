"""Joining the files in which each rank saved its own DTensor shards."""

import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from unscathed.comparison.formats import shards
from unscathed.comparison.formats.contents import Entry, Item, Unreadable
from unscathed.comparison.formats.shards import MeshAxis, Unjoinable
from unscathed.comparison.formats.tensor import Replica, Shape, Sharding, Tensor

_WORLD_SIZE = re.compile(r"[_.-]?(?:world[_-]?size|(?<![a-z])of)[_=-]?[0-9]+", re.IGNORECASE)
_NUMBER = re.compile(r"[_.-]?(rank[_=-]?)?([0-9]+)", re.IGNORECASE)


def sharding_of(item: Item) -> Sharding | None:
    return item.sharding if isinstance(item, Tensor) else None


def rank_of(entries: Sequence[Entry]) -> int | None:
    """The rank that saved these entries, if one is a DTensor. -1 if that does not say."""
    return next((found.rank for entry in entries if (found := sharding_of(entry.item))), None)


def without_rank(stem: str, rank: int) -> tuple[str, int]:
    """What a rank's file has in common with its peers', and its rank.

    `model_world_size_2_rank_1` and `rank1/model` both give `model`.
    """
    shorter = _WORLD_SIZE.sub("", stem)
    numbers = [m for m in _NUMBER.finditer(shorter) if len(m[2]) < 10 and rank in (-1, int(m[2]))]
    if not numbers:
        return stem, rank
    number = max(numbers, key=lambda match: (bool(match[1]), match.start()))
    rest = shorter[: number.start()] + shorter[number.end() :]
    return "/".join(filter(None, rest.split("/"))), int(number[2])


def join_ranks(files: Mapping[int, Sequence[Entry]]) -> Iterator[Entry]:
    """Anything but a DTensor stays a copy of its rank's."""
    found: defaultdict[str, list[Tensor]] = defaultdict(list)
    for rank in sorted(files):
        tags = ((f"rank/{len(files)}", str(rank)),)
        for entry in files[rank]:
            if isinstance(entry.item, Tensor) and entry.item.sharding:
                found[entry.name].append(entry.item)
            else:
                yield entry._replace(tags=tags)
    for name, local_shards in found.items():
        # A tensor on part of the mesh has a copy on each such part.
        copies: list[dict[Shape, Tensor]] = []
        seen: defaultdict[Shape, int] = defaultdict(int)
        for shard in local_shards:
            assert shard.sharding
            if (copy := seen[shard.sharding.coordinate]) == len(copies):
                copies.append({})
            copies[copy][shard.sharding.coordinate] = shard
            seen[shard.sharding.coordinate] += 1
        for number, copy_shards in enumerate(copies):
            tags = ((f"copy/{len(copies)}", str(number)),)
            try:
                yield Entry(name, _join(copy_shards), tags if len(copies) > 1 else ())
            except Unjoinable as error:
                yield Entry(name, Unreadable(str(error)))


def _join(local_shards: dict[Shape, Tensor]) -> Tensor:
    layouts = {
        (s.sharding.shape, s.sharding.mesh, s.sharding.placements)
        for s in local_shards.values()
        if s.sharding
    }
    if len(layouts) > 1:
        raise Unjoinable("the ranks' files place it in different ways")
    ((shape, mesh, placements),) = layouts
    replicas: list[Replica] = []

    def combine(number: int, line: list[Tensor]) -> Tensor:
        kind, axis, factor = placements[number]
        if len(line) == 1:
            return line[0]
        if kind == "shard":
            return shards.interleaved(line, axis, _strided_turns(line, axis, factor))
        if kind == "sum":
            return shards.summed(line)
        if kind != "replicate":
            raise Unjoinable(f"joining a DTensor placed as {kind} is not supported")
        replicas.extend(
            Replica(line[0], other, f"ranks 0 and {rank} of mesh axis {number}")
            for rank, other in enumerate(line[1:], 1)
        )
        return line[0]

    axes = [
        MeshAxis(f"mesh axis {number}", size, functools.partial(combine, number))
        for number, size in enumerate(mesh)
    ]
    whole = shards.join_shards(local_shards, axes)
    if whole.shape != shape:
        raise Unjoinable(f"its shards make up {list(whole.shape)}, not {list(shape)}")
    return dataclasses.replace(whole, replicas=tuple(replicas), sharding=None)


def _strided_turns(line: list[Tensor], axis: int, factor: int) -> Iterator[tuple[int, int]]:
    """The axis is cut into `factor` parts, and each of those is shared among the ranks."""
    if factor > 1:
        for part in _chunk_sizes(sum(shard.shape[axis] for shard in line), factor):
            yield from enumerate(_chunk_sizes(part, len(line)))


def _chunk_sizes(size: int, chunks: int) -> list[int]:
    """As torch.chunk cuts: equal sizes, but for a shorter last one."""
    step = -(-size // chunks) or 1
    return [min(step, size - start) for start in range(0, size, step)]
