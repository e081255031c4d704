"""The safetensors files in which torch's HuggingFaceStorageWriter saves each rank's shards."""

import ast
import dataclasses
import json
import re
from collections import defaultdict
from collections.abc import Iterable

from unscathed.comparison.formats import shards
from unscathed.comparison.formats.contents import Entry, Item, Unreadable, Value
from unscathed.comparison.formats.errors import blaming
from unscathed.comparison.formats.safetensors import METADATA, read_safetensors
from unscathed.comparison.formats.sources import open_shard
from unscathed.comparison.formats.tensor import Replica, Shape, Tensor, counts

FILE = re.compile(r"shard-[0-9]{5,}-model-[0-9]{5,}-of-[0-9]{5,}\.safetensors")

_ORIGINS = f"{METADATA}DCP_SHARDING_INFO"


def read_shards(folder: str, names: Iterable[str]) -> list[Entry] | None:
    """Join the files' shards into whole tensors. None if a file does not say where they belong."""
    chunks: defaultdict[str, list[tuple[Shape, Tensor]]] = defaultdict(list)
    others: dict[tuple[str, str], Entry] = {}
    for name in names:
        source = open_shard(folder, name)
        with blaming(source.path):
            entries = read_safetensors(source.whole())
            if (origins := _origins(entries)) is None:
                return None
            for entry in entries:
                if isinstance(entry.item, Tensor):
                    chunks[entry.name].append((origins[entry.name], entry.item))
                elif entry.name != _ORIGINS:
                    others[entry.name, repr(entry.item)] = entry
    return [*(Entry(name, _joined(parts)) for name, parts in chunks.items()), *others.values()]


def without_zero_origins(entries: list[Entry]) -> list[Entry]:
    """The entries without the note of their origins, if those are all 0 and so say nothing."""
    if (origins := _origins(entries)) is None or any(map(any, origins.values())):
        return entries
    return [entry for entry in entries if entry.name != _ORIGINS]


def consolidated(whole: list[Entry], joined: list[Entry]) -> list[Entry] | None:
    """A consolidated model with the shards that it was made from, as replicas that must agree.

    None unless the two hold the same tensors.
    """
    copies = {entry.name: entry.item for entry in joined}
    if copies.keys() != {entry.name for entry in whole}:
        return None
    found = []
    for entry in whole:
        item, copy = entry.item, copies[entry.name]
        if isinstance(item, Tensor) and isinstance(copy, Tensor):
            replica = Replica(item, copy, "the consolidated file and its shards")
            item = dataclasses.replace(item, replicas=(replica, *copy.replicas))
        elif item != copy:
            return None
        found.append(entry._replace(item=item))
    return found


def _origins(entries: list[Entry]) -> dict[str, Shape] | None:
    note = next((entry.item for entry in entries if entry.name == _ORIGINS), None)
    if not isinstance(note, Value):
        return None
    places = json.loads(ast.literal_eval(note.text))
    return {name: counts(place["saved_offsets"]) for name, place in places.items()}


def _joined(chunks: list[tuple[Shape, Tensor]]) -> Item:
    """The whole tensor. No file states its shape, so that is as far as the shards reach."""
    if len({len(sizes) for origin, chunk in chunks for sizes in (origin, chunk.shape)}) > 1:
        return Unreadable("its shards have different numbers of axes")
    filled = [(origin, chunk) for origin, chunk in chunks if chunk.blocks] or chunks
    ends = (map(sum, zip(origin, chunk.shape, strict=True)) for origin, chunk in filled)
    shape = counts(map(max, zip(*ends, strict=True)))
    return shards.tiled_or_unreadable(chunks[0][1].dtype, shape, chunks)
