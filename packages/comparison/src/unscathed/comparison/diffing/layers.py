"""Pairing Megatron's `layers.w`, a stack of all layers, with others' `layers.0.w` and so on."""

import itertools
import re
from collections import Counter
from collections.abc import Container, Iterator

from unscathed.comparison.formats.contents import Contents, Digested, Entry
from unscathed.comparison.formats.tensor import Block, Tensor

_STACKED = re.compile(r"(.*?\blayers\.)(?![0-9]+\.)(.+)", re.DOTALL)
# A first axis with more than this many layers beyond the other side's is left whole.
_SPARE_LAYERS = 256


def match_layers(side: Contents, other: Contents) -> None:
    """Splits `side`'s stacked tensors. A digest cannot be split, so then `other`'s are stacked."""
    theirs = {entry.name: entry for entry in other.entries}
    copies = Counter(entry.name for entry in other.entries)
    entries: list[Entry] = []
    stacks: dict[str, Entry] = {}
    replaced: set[str] = set()
    for entry in side.entries:
        match = None if entry.name in theirs else _STACKED.fullmatch(entry.name)
        if not match or not (names := list(_layers_among(match, theirs))):
            entries.append(entry)
            continue
        entries += _unstacked(entry, match, len(names))
        if isinstance(entry.item, Digested) and not _is_one_layer(entry):
            layers = [theirs[name] for name in names if copies[name] == 1]
            if len(layers) == len(names) and (stack := _stacked(entry.name, layers)):
                stacks[entry.name] = stack
                replaced.update(names)
    side.entries = entries
    other.entries = [*(e for e in other.entries if e.name not in replaced), *stacks.values()]


def _layers_among(match: re.Match[str], names: Container[str]) -> Iterator[str]:
    candidates = (f"{match[1]}{layer}.{match[2]}" for layer in itertools.count())
    return itertools.takewhile(names.__contains__, candidates)


def _is_one_layer(entry: Entry) -> bool:
    """Whether it is one of Megatron's objects, which are tagged with their layer, not stacked."""
    return bool(entry.tags) and entry.tags[-1][0].startswith("shard/")


def _unstacked(entry: Entry, match: re.Match[str], their_layers: int) -> Iterator[Entry]:
    item = entry.item
    if _is_one_layer(entry):
        yield entry._replace(name=f"{match[1]}{entry.tags[-1][1]}.{match[2]}", tags=entry.tags[:-1])
    elif (
        isinstance(item, Tensor)
        and item.blocks
        and item.shape
        and not item.replicas
        and item.shape[0] <= their_layers + _SPARE_LAYERS
    ):
        for layer in range(item.shape[0]):
            one = item.narrow(0, layer, 1).with_axes(range(1, len(item.shape)))
            yield Entry(f"{match[1]}{layer}.{match[2]}", one, entry.tags)
    else:
        yield entry


def _stacked(name: str, layers: list[Entry]) -> Entry | None:
    tensors = [entry.item for entry in layers if isinstance(entry.item, Tensor)]
    kinds = {(tensor.dtype, tensor.shape) for tensor in tensors}
    if len(tensors) < len(layers) or len(kinds) > 1 or len({entry.tags for entry in layers}) > 1:
        return None
    ((dtype, shape),) = kinds
    blocks = (
        Block(b.source, b.offset, (layer, *b.origin), (1, *b.shape), (0, *b.strides))
        for layer, tensor in enumerate(tensors)
        for b in tensor.blocks
    )
    replicas = tuple(replica for tensor in tensors for replica in tensor.replicas)
    stack = Tensor(dtype, (len(tensors), *shape), tuple(blocks), replicas)
    return Entry(name, stack, layers[0].tags)
