"""A model that is saved as several files, each holding some of its tensors."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from unscathed.comparison.formats.contents import Contents, Entry, Value
from unscathed.comparison.formats.errors import Damaged, blaming
from unscathed.comparison.formats.files import read_tensor_file, why_unknown
from unscathed.comparison.formats.safetensors import METADATA
from unscathed.comparison.formats.sources import open_shard

NUMBERED = re.compile(r"(.*)-([0-9]{5,6})-of-([0-9]{5,6})(\.\w+)", re.DOTALL)
"""A shard's name, such as model-00001-of-00004.safetensors."""

# An index's metadata that follows from its tensors.
_TOTALS = ("total_size", "total_parameters")


def read_indexed(folder: str, index: Mapping[str, Any]) -> Contents:
    """Read the shards that an index names, with any tensors that it does not list.

    A tensor that it does not list counts too.
    """
    weight_map = index["weight_map"]
    wanted: defaultdict[str, set[str]] = defaultdict(set)
    for name, shard in weight_map.items():
        wanted[str.__str__(shard)].add(name)
    model = Contents([])
    for shard, names in wanted.items():
        held = _read_shard(folder, shard)
        if absent := names - {entry.name for entry in held.entries}:
            raise Damaged(f"places {min(absent)} in {shard}, which does not hold it")
        model.entries += [e for e in held.entries if e.name in names or e.name not in weight_map]
        model.formats |= held.formats
    metadata = index.get("metadata")
    model.entries += [
        Entry(METADATA + key, Value.of(value), role="note", since=2)
        for key, value in (metadata.items() if isinstance(metadata, dict) else ())
        if key not in _TOTALS
    ]
    return _as_one(model)


def read_numbered(
    folder: str, one: re.Match[str], listed: Iterable[str]
) -> tuple[Contents, list[str]]:
    """Shards without an index, given any one and the folder's files. Also returns their names."""
    stem, number, count, suffix = one.groups()
    matches = filter(None, map(NUMBERED.fullmatch, listed))
    present = [int(m[2]) for m in matches if m.group(1, 3, 4) == (stem, count, suffix)]
    # They count from 0 or from 1, and a set that starts at 0 may still end at `count`.
    first = min(*present, 1)
    model, names = Contents([]), []
    for shard in range(first, max(*present, first + int(count) - 1) + 1):
        names.append(f"{stem}-{shard:0{len(number)}}-of-{count}{suffix}")
        held = _read_shard(folder, names[-1])
        model.entries += held.entries
        model.formats |= held.formats
    return _as_one(model), names


def _read_shard(folder: str, name: str) -> Contents:
    source = open_shard(folder, name)
    with blaming(source.path):
        if not isinstance(found := read_tensor_file(source), Contents):
            raise Damaged(why_unknown(source))
    return found


def _as_one(model: Contents) -> Contents:
    """Merge the shards' entries: keep their repeated metadata once, and drop their key orders."""
    entries = (e for e in model.entries if e.role != "trait" or "." in e.name)
    kept = {(e.name, repr(e.item)) if e.role == "note" else n: e for n, e in enumerate(entries)}
    model.entries = list(kept.values())
    return model
