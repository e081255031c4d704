"""Joining the files of an SGLang or miles dump, across the ranks that each hold a part."""

import bisect
import dataclasses
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from unscathed.comparison.formats import shards
from unscathed.comparison.formats.contents import Entry, Tags, Unreadable, label
from unscathed.comparison.formats.dims import Dims, Split, parse_dims
from unscathed.comparison.formats.sglang_files import RECOMPUTE, WORLD, Coordinate, DumpFile
from unscathed.comparison.formats.shards import MeshAxis, Unjoinable
from unscathed.comparison.formats.tensor import Replica, Shape, Tensor, shared

# Each family of axes numbers all the ranks of a pipeline stage, in its own way.
_FAMILIES = (
    ("dp", "cp", "tp"),
    ("edp", "ep", "etp"),
    ("attn_dp", "attn_cp", "attn_tp"),
    ("moe_dp", "moe_ep", "moe_tp"),
)
_KNOWN_AXES = {"pp", "sp", WORLD, *(axis for family in _FAMILIES for axis in family)}
_NO_DIMS = Dims(0, (), ())
_SEQUENCE_LENGTHS = ("cu_seqlens_q", "seq_lens")

ABSENT_RANKS = "__absent_ranks__"
"""The trait of a dump that lists the ranks from which it has no file."""


def join_dump(files: list[DumpFile]) -> Iterator[Entry]:
    """Join the ranks' files into entries, by their coordinates if any. Empties `files`."""
    files.sort(key=lambda file: (file.dump_index, file.rank), reverse=True)
    packing, ranks = _Packing(files), _Ranks(files)
    bundles: defaultdict[tuple[str, Tags], list[DumpFile]] = defaultdict(list)
    # A name that one rank dumps again in a step, as for each micro-batch, is paired in order.
    seen: Counter[object] = Counter()
    while files:
        file = files.pop()
        key = (file.name, file.tags, file.rank, file.coordinates)
        bundles[file.name, shared((*file.tags, ("n", str(seen[key]))))].append(file)
        seen[key] += 1
    del seen
    while bundles:
        (name, tags), bundle = bundles.popitem()
        try:
            yield from list(_join_bundle(bundle, tags, packing, ranks))
        except Unjoinable as error:
            yield Entry(name, Unreadable(str(error)), tags)


def absent_ranks(files: list[DumpFile]) -> list[str]:
    """For each axis, the first rank that dumped nothing at all, such as `tp rank 1`."""
    present: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    for coordinates in {file.coordinates for file in files}:
        for axis, rank, size in coordinates:
            present[axis, size].add(rank)
    return [
        f"{axis} rank {min(set(range(len(ranks) + 1)) - ranks)}".removeprefix(f"{WORLD} ")
        for (axis, size), ranks in sorted(present.items())
        if len(ranks) < size and axis in _KNOWN_AXES
    ]


def _join_bundle(
    bundle: list[DumpFile], tags: Tags, packing: "_Packing", all_ranks: "_Ranks"
) -> Iterator[Entry]:
    if len({file.dims for file in bundle}) > 1:
        raise Unjoinable("its ranks give it different dims")
    sizes = {c.axis: c.size for c in bundle[0].coordinates}
    if any({c.axis: c.size for c in file.coordinates} != sizes for file in bundle):
        raise Unjoinable("its files come from runs with different parallel sizes")
    tensors = all(map(_is_tensor, bundle))
    dims = parse_dims(bundle[0].dims) if bundle[0].dims and tensors else _NO_DIMS
    if unknown := {split.over for split in dims.splits} - _KNOWN_AXES - sizes.keys():
        raise Unjoinable(f"its dims name the unknown axis {min(unknown)!r}")
    splits = [split for split in dims.splits if split.over in sizes]
    for axis in dims.replicated:
        if axis in sizes:
            shards.require_ranks(axis, sizes[axis], (_rank(file, axis) for file in bundle))
    declared = [split.over for split in splits]
    replicated = [*dims.replicated, *([RECOMPUTE] if tensors else [])]
    if splits:
        apart = _axes_of_copies(bundle, sizes, declared, replicated)
    else:
        apart = all_ranks.axes_of_copies(bundle[0], sizes, replicated)
    copies: defaultdict[Tags, list[DumpFile]] = defaultdict(list)
    for file in bundle:
        ranks = ((f"{a}/{sizes[a]}" if a in sizes else a, str(_rank(file, a))) for a in apart)
        copies[shared((*tags, *ranks))].append(file)
    idle = _idle_replicas(bundle)
    busy = {
        place: files
        for place, files in copies.items()
        if any(idle.isdisjoint(file.coordinates) for file in files)
    }
    for place, files in (busy or copies).items():
        if tensors:
            yield Entry(files[0].name, _join_copy(files, dims, splits, sizes, packing), place)
            yield from (field for file in files for field in _attributes(file, place))
        else:
            yield from (entry._replace(tags=place) for file in files for entry in file.entries)


def _attributes(file: DumpFile, place: Tags) -> Iterator[Entry]:
    """A tensor's attributes, such as its scale. They pair only within one layout."""
    if len(file.entries) > 1:
        where = label("", tuple((f"{c.axis}/{c.size}", str(c.rank)) for c in file.coordinates))
        tags = (*place, ("of", where.removeprefix("@") or "all"))
        yield from (e._replace(tags=tags, role="trait", since=2) for e in file.entries[1:])


def _idle_replicas(bundle: list[DumpFile]) -> set[Coordinate]:
    """The replicas that dumped only empty tensors, as under data-parallel attention when idle."""
    if not (empty := [file for file in bundle if not _holds_data(file)]):
        return set()
    idle = {c for file in empty for c in file.coordinates if c.axis.endswith("dp")}
    return idle.difference(*(file.coordinates for file in bundle if _holds_data(file)))


class _Ranks:
    """Who dumped anything in a step. With it, a name's tags do not depend on which files it has."""

    def __init__(self, files: Iterable[DumpFile]) -> None:
        self._peers: defaultdict[object, dict[object, DumpFile]] = defaultdict(dict)
        self._axes: dict[object, list[str]] = {}
        for file in files:
            self._peers[self._group(file)][file.rank, file.coordinates] = file

    def axes_of_copies(
        self, file: DumpFile, sizes: dict[str, int], replicated: list[str]
    ) -> list[str]:
        if (key := (group := self._group(file), *replicated)) not in self._axes:
            self._axes[key] = _axes_of_copies(self._peers[group].values(), sizes, [], replicated)
        return self._axes[key]

    @staticmethod
    def _group(file: DumpFile) -> object:
        return dict(file.tags).get("step"), *((c.axis, c.size) for c in file.coordinates)


def _axes_of_copies(
    bundle: Collection[DumpFile], sizes: dict[str, int], split: list[str], replicated: list[str]
) -> list[str]:
    """The axes that `dims` says nothing about. Each rank on them has a copy of its own."""
    split = [*split, "tp"] if "sp" in split and "sp" in sizes else split
    widest = max(_FAMILIES, key=lambda family: math.prod(sizes.get(axis, 1) for axis in family))
    usual = _FAMILIES[0] if sizes.keys() & {*replicated, *split} - {RECOMPUTE} else widest
    family = next((family for family in _FAMILIES if set(family) & set(split)), usual)
    declared = [*split, *replicated, *(["tp"] if "sp" in replicated else [])]
    axes = [axis for axis in ("pp", *family, WORLD) if axis in sizes and axis not in declared]

    def distinct(more: Sequence[str]) -> int:
        return len({tuple(_rank(file, a) for a in (*declared, *more)) for file in bundle})

    for axis in (*sizes, WORLD) if len(bundle) > 1 else ():
        if distinct([*axes, axis]) > distinct(axes):
            axes.append(axis)
    return axes


def _join_copy(
    files: list[DumpFile],
    dims: Dims,
    splits: list[Split],
    sizes: dict[str, int],
    packing: "_Packing",
) -> Tensor:
    over = [split.over for split in splits]
    kept: dict[Shape, DumpFile] = {}
    replicas = []
    for file in sorted(files, key=lambda file: file.coordinates):
        if (first := kept.setdefault(tuple(_rank(file, a) for a in over), file)) is not file:
            axes = [c.axis for c in file.coordinates if c not in first.coordinates] or [WORLD]
            where = f"{axes[0]} ranks {_rank(first, axes[0])} and {_rank(file, axes[0])}"
            replicas.append(Replica(_tensor(first), _tensor(file), where))
    if splits and dims.axes != len(_tensor(files[0]).shape):
        shape = list(_tensor(files[0]).shape)
        raise Unjoinable(f"its dims, {files[0].dims!r}, do not fit its shape {shape}")
    mesh = [
        MeshAxis(axis, sizes[axis], functools.partial(_combine, split, packing, files[0]))
        for axis, split in zip(over, splits, strict=True)
    ]
    whole = shards.join_shards({at: _tensor(file) for at, file in kept.items()}, mesh)
    return dataclasses.replace(whole, replicas=tuple(replicas)) if replicas else whole


def _combine(split: Split, packing: "_Packing", file: DumpFile, line: list[Tensor]) -> Tensor:
    if split.partial:
        return shards.summed(line)
    ranks = range(len(line))
    # Context parallelism cuts each of the sequences that are packed along `t`.
    lengths = packing.near(file) if (split.dim, split.over) == ("t", "cp") else None
    if lengths is None:
        lengths = [sum(shard.shape[split.axis] for shard in line)] if split.zigzag else []
    order = [*ranks, *reversed(ranks)] if split.zigzag else [*ranks]
    for length in lengths:
        if length % len(order):
            raise Unjoinable(f"a sequence of {length} cannot be cut in {len(order)} equal chunks")
    turns = ((rank, length // len(order)) for length in lengths for rank in order)
    return shards.interleaved(line, split.axis, turns)


class _Packing:
    """The lengths of packed sequences, from what each rank dumped about them."""

    def __init__(self, files: Iterable[DumpFile]) -> None:
        self._files: defaultdict[object, list[DumpFile]] = defaultdict(list)
        for file in sorted(
            (file for file in files if file.name in _SEQUENCE_LENGTHS and _is_tensor(file)),
            key=lambda file: file.dump_index,
        ):
            self._files[file.rank, dict(file.tags).get("step")].append(file)

    def near(self, file: DumpFile) -> list[int] | None:
        """The last lengths dumped before `file` in its step, or else the first after it."""
        if not (candidates := self._files.get((file.rank, dict(file.tags).get("step")))):
            return None
        after = bisect.bisect(candidates, file.dump_index, key=lambda other: other.dump_index)
        source = candidates[max(after - 1, 0)]
        view = _tensor(source).view()
        if len(view.shape) != 1 or "int" not in view.dtype:
            raise Unjoinable(f"{source.name}, which says how to join it, is not a list of integers")
        numbers = [int(view.item([at]).real) for at in range(view.shape[0])]
        if source.name == "seq_lens":
            return numbers
        return [end - start for start, end in itertools.pairwise(numbers)]


def _rank(file: DumpFile, axis: str) -> int:
    if axis == WORLD:
        return file.rank
    return next((c.rank for c in file.coordinates if c.axis == axis), 0)


def _is_tensor(file: DumpFile) -> bool:
    """Whether the file holds a tensor, with or without attributes."""
    first = file.entries[0] if file.entries else None
    return first is not None and first.name == file.name and isinstance(first.item, Tensor)


def _tensor(file: DumpFile) -> Tensor:
    item = file.entries[0].item
    assert isinstance(item, Tensor)
    return item


def _holds_data(file: DumpFile) -> bool:
    return not _is_tensor(file) or math.prod(_tensor(file).shape) > 0
