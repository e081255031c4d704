"""A model that is saved as several files, each holding some of its tensors."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from unscathed.comparison.formats.contents import Contents, Entry
from unscathed.comparison.formats.errors import Damaged, blaming
from unscathed.comparison.formats.files import read_tensor_file, why_unknown
from unscathed.comparison.formats.sources import open_shard
from unscathed.core.text import plural

NUMBERED = re.compile(r"(.*)-([0-9]{5,6})-of-([0-9]{5,6})(\.\w+)", re.DOTALL)
"""A shard's name, such as model-00001-of-00004.safetensors."""


def read_indexed(folder: str, weight_map: Mapping[str, str]) -> Contents:
    """The index decides, since a shard may still hold an old copy of a tensor that has moved."""
    wanted: defaultdict[str, set[str]] = defaultdict(set)
    for name, shard in weight_map.items():
        wanted[str.__str__(shard)].add(name)
    entries: list[Entry] = []
    unlisted = []
    for shard, names in wanted.items():
        held = _read_shard(folder, shard)
        if absent := names - {entry.name for entry in held}:
            raise Damaged(f"places {min(absent)} in {shard}, which does not hold it")
        entries += [entry for entry in held if entry.name in names or entry.role == "note"]
        unlisted += [e.name for e in held if e.name not in weight_map and e.role != "note"]
    contents = Contents(_notes_once(entries))
    if unlisted:
        contents.warnings.append(
            f"Not compared: {plural(len(unlisted), 'tensor')} in {folder or '.'} that the index "
            f"does not list, such as {unlisted[0]}."
        )
    return contents


def read_numbered(folder: str, first: re.Match[str]) -> tuple[Contents, list[str]]:
    """Shards without an index, given the name of any one. Also returns all their names."""
    stem, number, count, suffix = first.groups()
    entries, names = [], []
    for shard in range(1, max(int(count), int(number)) + 1):
        names.append(f"{stem}-{shard:0{len(number)}}-of-{count}{suffix}")
        entries += _read_shard(folder, names[-1])
    return Contents(_notes_once(entries)), names


def _read_shard(folder: str, name: str) -> list[Entry]:
    source = open_shard(folder, name)
    with blaming(source.path):
        if not isinstance(found := read_tensor_file(source), Contents):
            raise Damaged(why_unknown(source))
    return found.entries


def _notes_once(entries: Iterable[Entry]) -> list[Entry]:
    """Every shard repeats the model's metadata."""
    kept = {(e.name, repr(e.item)) if e.role == "note" else n: e for n, e in enumerate(entries)}
    return list(kept.values())
