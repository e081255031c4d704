"""One file of an SGLang or miles dump: a value, its tags, and its rank's coordinates."""

import os
import sys
from typing import Any, NamedTuple

from unscathed.comparison.formats.contents import Entry, Tags
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.pickled_objects import entries_of
from unscathed.comparison.formats.pickles import Dict, as_dict
from unscathed.comparison.formats.tensor import shared

RECOMPUTE = "recompute_pseudo"
WORLD = "rank"

# Whatever else a file's `meta` holds must be equal for two files to be paired.
_NOT_TAGS = {
    *("name", "rank", "dump_index", "dims", "dims_grad", "recompute_status"),
    *("world_rank", "world_size", "tokenizer_path"),
}


class Coordinate(NamedTuple):
    axis: str
    rank: int
    size: int


class DumpFile(NamedTuple):
    name: str
    tags: Tags
    rank: int
    dump_index: int
    dims: str | None
    coordinates: tuple[Coordinate, ...]
    """Its place on each parallel axis of more than one rank."""
    entries: list[Entry]


def read_dump_file(root: Any, path: str, size: int) -> DumpFile | None:
    """The dump in the object that was loaded from `path`, or None if it is no dump."""
    fields = root.by_name() if type(root) is Dict and len(root) == 4 else {}
    if fields.keys() != {"value", "meta"} or type(fields["meta"]) is not Dict:
        return None
    stem = os.path.basename(path).removesuffix(".pt")
    meta: dict[str, Any] = dict(part.split("=", 1) for part in stem.split("___") if "=" in part)
    meta |= fields["meta"].by_name()
    if type(meta.get("name")) is not str or "dump_index" not in meta:
        return None
    info = dict(meta)
    for key in ("sglang_parallel_info", "megatron_parallel_info"):
        if meta.get(key):
            found = as_dict(meta[key]).by_name()
            # A framework that is installed, but not in use, leaves an error in its place.
            info |= found if "tp_rank" in found or not _has_error(found) else {}
    axes = [k[:-5] for k in info if k.endswith("_rank") and f"{k[:-5]}_size" in info]
    ranks = {key for key in info if key.endswith("_rank")}
    ignored = _NOT_TAGS | ranks | {f"{axis}_size" for axis in axes}
    coordinates = [
        Coordinate(axis, _whole(info[f"{axis}_rank"]), _whole(info[f"{axis}_size"]))
        for axis in axes
        if axis != "world" and None not in (info[f"{axis}_rank"], info[f"{axis}_size"])
    ]
    rank = _whole(meta.get("rank", 0))
    # With no parallel info, the world rank is all that tells one rank's file from another's.
    if all(c.axis == RECOMPUTE for c in coordinates) and meta.get("world_size"):
        coordinates.append(Coordinate(WORLD, rank, _whole(meta["world_size"])))
    tags = (
        (key, str(value))
        for key, value in sorted(meta.items(), key=lambda pair: (pair[0] != "step", pair[0]))
        if key not in ignored and type(value) in (str, int, float, bool)
    )
    name = sys.intern(meta["name"])
    return DumpFile(
        name=name,
        tags=shared(tuple(tags)),
        rank=rank,
        dump_index=_whole(meta["dump_index"]),
        dims=sys.intern(meta["dims"]) if meta.get("dims") else None,
        coordinates=shared(tuple(c for c in coordinates if c.size > 1)),
        entries=entries_of(fields["value"], path, size, name),
    )


def _has_error(info: dict[str, Any]) -> bool:
    return any(key.endswith("_error") for key in info)


def _whole(number: Any) -> int:
    if type(number) not in (int, str):
        raise Damaged("is damaged: a rank, size or index in its meta is not a number")
    return int(number)
