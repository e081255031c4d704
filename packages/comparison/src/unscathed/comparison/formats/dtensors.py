"""Joining the files in which each rank saved its own shards of DTensors or ShardedTensors."""

import dataclasses
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from unscathed.comparison.formats import shards
from unscathed.comparison.formats.contents import Entry, Item, Unreadable
from unscathed.comparison.formats.shards import MeshAxis, Unjoinable
from unscathed.comparison.formats.tensor import Replica, Shape, Sharding, Tensor

_WORLD_SIZE = re.compile(r"[_.-]?(?:world[_-]?size|(?<![a-z])of)[_=-]?([0-9]+)", re.IGNORECASE)
_NUMBER = re.compile(r"[_.-]?(rank[_=-]?)?([0-9]+)", re.IGNORECASE)


class RankFile(NamedTuple):
    path: str
    rank: int
    entries: list[Entry]


class Peers(NamedTuple):
    """What the names of one checkpoint's files have in common. A world size of 0 is unknown."""

    stem: str
    world_size: int
    suffix: str


def sharding_of(item: Item) -> Sharding | None:
    return item.sharding if isinstance(item, Tensor) else None


def rank_of(entries: Sequence[Entry]) -> int | None:
    """The rank that saved these entries, if one is a shard. -1 if that does not say."""
    return next((found.rank for entry in entries if (found := sharding_of(entry.item))), None)


def by_checkpoint(files: Iterable[RankFile]) -> dict[Peers, dict[int, list[Entry]]]:
    """The files by checkpoint and rank. `model_rank_1.pt` and `rank1/model.pt` are of `model`."""
    alike: defaultdict[str, list[RankFile]] = defaultdict(list)
    for file in files:
        alike[re.sub("[0-9]+", "0", file.path)].append(file)
    found: defaultdict[Peers, dict[int, list[Entry]]] = defaultdict(dict)
    for group in alike.values():
        for file, number in zip(group, _ranks_in_names(group), strict=True):
            stem, suffix = os.path.splitext(file.path)
            peers, rank = Peers(stem, 0, suffix), file.rank
            if number:
                rest = number.string[: number.start()] + number.string[number.end() :]
                world_size = int(size[1]) if (size := _WORLD_SIZE.search(stem)) else 0
                common = Peers("/".join(filter(None, rest.split("/"))), world_size, suffix)
                rank = int(number[2])
                peers = peers if rank in found.get(common, ()) else common
            found[peers][rank] = file.entries
    return found


def _ranks_in_names(files: list[RankFile]) -> Sequence[re.Match[str] | None]:
    """Of the numbers in names that are otherwise alike, the one that is the rank in them all."""
    stems = (_WORLD_SIZE.sub("", os.path.splitext(file.path)[0]) for file in files)
    fitting = [
        numbers
        for numbers in zip(*map(_NUMBER.finditer, stems), strict=True)
        if all(
            len(number[2]) < 10 and file.rank in (-1, int(number[2]))
            for file, number in zip(files, numbers, strict=True)
        )
    ]

    def likelihood(numbers: tuple[re.Match[str], ...]) -> tuple[bool, bool, int]:
        return bool(numbers[0][1]), len({number[2] for number in numbers}) > 1, numbers[0].start()

    return max(fitting, key=likelihood) if fitting else [None] * len(files)


def join_ranks(files: Mapping[int, Sequence[Entry]], world_size: int) -> Iterator[Entry]:
    """Join the shards in the ranks' files. Anything else stays a copy of its rank's."""
    world_size = max(world_size, len(files), max(files) + 1)
    found: defaultdict[str, list[Tensor]] = defaultdict(list)
    for rank in sorted(files):
        tags = ((f"rank/{world_size}", str(rank)),)
        for entry in files[rank]:
            if isinstance(entry.item, Tensor) and entry.item.sharding:
                found[entry.name].append(entry.item)
            else:
                yield entry._replace(tags=tags)
    for name, local_shards in found.items():
        if not any(shard.sharding and shard.sharding.mesh for shard in local_shards):
            yield Entry(name, _join_by_origin(local_shards))
            continue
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


def _join_by_origin(local_shards: list[Tensor]) -> Item:
    places = [(shard.sharding, shard) for shard in local_shards if shard.sharding]
    if len(shapes := {place.shape for place, _ in places}) > 1:
        return Unreadable("the ranks' files give it different shapes")
    chunks = ((place.coordinate, shard) for place, shard in places)
    return shards.tiled_or_unreadable(local_shards[0].dtype, shapes.pop(), chunks)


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
    """Each rank and length in turn, for an axis cut into `factor` parts that the ranks share."""
    if factor > 1:
        for part in _chunk_sizes(sum(shard.shape[axis] for shard in line), factor):
            yield from enumerate(_chunk_sizes(part, len(line)))


def _chunk_sizes(size: int, chunks: int) -> list[int]:
    """The sizes that torch.chunk gives: all equal, but for a shorter last one."""
    step = -(-size // chunks) or 1
    return [min(step, size - start) for start in range(0, size, step)]
