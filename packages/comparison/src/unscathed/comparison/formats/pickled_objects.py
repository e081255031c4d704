"""What the objects in an inert pickle stand for. An unknown one is compared by its parts."""

from collections.abc import Callable, Iterable
from typing import Any

from unscathed.comparison.formats import format_1, limits, numpy_arrays, torch_files, torch_tensors
from unscathed.comparison.formats.contents import Entry, Item, Value, order_of
from unscathed.comparison.formats.flatten import (
    ITSELF,
    Elements,
    Extra,
    Fields,
    Node,
    Phrase,
    Resolve,
    flatten,
)
from unscathed.comparison.formats.pickles import Call, Dict, Global, Set, as_dict
from unscathed.comparison.formats.sources import InMemory, Span

# The attribute in which a state dict lists its layers, each with its version.
_VERSIONS = "_metadata"
# The __dict__ of these is None until anything looks at it, as a distributed checkpoint does.
_DICT_COMES_LAST = ("_io.BytesIO", "_io.StringIO", "functools.partial")
# Outside torch.save, a tensor's pickle holds its storage as a small file in the legacy form.
_EMBEDDED_STORAGE = "torch.storage._load_from_bytes"


def entries_of(
    root: Any, path: str, size: int, name: str = "", *, with_paths: bool = False
) -> list[Entry]:
    """The tensors and values in `root`, which came from `size` bytes of the file at `path`."""
    return flatten(root, resolver(path, size), size, name, with_paths=with_paths)


def resolver(path: str, size: int) -> Resolve:
    decoded = 0

    def data_of(node: Any) -> Span:
        nonlocal decoded
        # Protocol 2 has no bytes, and writes a call that encodes a string.
        while type(node) is Call:
            node = node.arguments[0] if node.arguments else b""
        data = node if type(node) is bytes else str.encode(node, "latin-1")
        decoded += len(data)
        limits.NAMES.require(decoded, size)
        return InMemory(path, data).whole()

    return lambda node: _resolve(node, data_of)


def _resolve(node: Any, data_of: Callable[[Any], Span]) -> Node:
    if isinstance(node, Item | Fields):
        return node
    if type(node) is Dict:
        return Fields(node.pairs())
    if type(node) is Set:
        return _set(node)
    if type(node) is Global:
        return Value("name", node.name)
    if type(node) is torch_tensors.Storage:
        return node.as_tensor()
    if type(node) is not Call:
        return Elements(node)
    if node.name in ("_codecs.encode", "builtins.bytearray", "builtins.bytes"):
        return Value.of_bytes("bytes", data_of(node).memory())
    if node.name in _DICT_COMES_LAST and node.state[-1] == [] and not format_1.is_wanted():
        node.state = (*node.state[:-1], None)
    if node.arguments and type(node.arguments[0]) is not torch_tensors.Storage:
        # A sparse tensor or a DTensor has its parts in its last argument.
        last = node.arguments[-1] if "._rebuild_" in node.name else ()
        for call in (node, *(last if isinstance(last, list | tuple) else ())):
            _load_embedded_storage(call, data_of)
    known = _BUILTINS.get(node.name)
    found = known(node) if known else torch_tensors.rebuild(node)
    return found or numpy_arrays.rebuild(node, data_of) or _object(node)


def _load_embedded_storage(call: Any, data_of: Callable[[Any], Span]) -> None:
    first = call.arguments[0] if type(call) is Call and call.arguments else None
    if getattr(first, "name", "") == _EMBEDDED_STORAGE:
        call.arguments = (torch_files.load_pickles(data_of(first)), *call.arguments[1:])


def _set(members: Any) -> Phrase:
    return Phrase("set", members, Elements(members), unordered=True)


def _object(call: Call) -> Node:
    fields: list[tuple[Any, Any]] = [("__class__", call.function)]
    if call.arguments:
        fields.append(("__args__", call.arguments))
    if call.state is None and call.entries is None and call.elements is None and call.name:
        return Phrase(call.name, call.arguments, Fields(fields))
    state = call.state
    has_slots = type(state) is tuple and len(state) == 2 and type(state[1]) is Dict
    for part in state if has_slots else [state]:
        if part is not None:
            fields.append((ITSELF if type(part) is Dict else "__state__", part))
    # A pickle does not tell a subclass of OrderedDict from one of dict.
    items = None if call.entries is None else Fields(list(call.entries.pairs()), ordered=True)
    fields += [(ITSELF, part) for part in (items, call.elements) if part is not None]
    return Fields(fields)


def _mapping(call: Call) -> Node:
    pairs = list(call.entries.pairs()) if call.entries else []
    if call.arguments and type(call.arguments[0]) is list:
        pairs += [(key, value) for key, value in call.arguments[0]]
    elif call.arguments and type(call.arguments[0]) is Dict:
        pairs += call.arguments[0].pairs()
    attributes = call.attributes()
    if _is_mapping(modules := attributes.get(_VERSIONS)):
        about = as_dict(modules).by_name()
        if all(map(_is_mapping, about.values())):
            attributes[_VERSIONS] = {name: as_dict(at).by_name() for name, at in about.items()}
    if call.name == "collections.defaultdict" and call.arguments:
        pairs.append((Extra("default_factory", "trait"), call.arguments[0]))
    return mapping_fields(pairs, attributes, ordered=call.name == "collections.OrderedDict")


def _is_mapping(node: Any) -> bool:
    return type(node) is Dict or (type(node) is Call and node.name == "collections.OrderedDict")


def mapping_fields(
    pairs: Iterable[tuple[Any, Any]], attributes: dict[str, Any], ordered: bool
) -> Fields:
    """A dict's items, and the attributes that were set on it."""
    extras: list[tuple[Extra, Any]] = []
    for name, value in attributes.items():
        is_table = isinstance(value, dict) and all(type(row) is dict for row in value.values())
        if name == _VERSIONS and is_table:
            versions = (row.get("version") for row in value.values())
            layers = [
                f"{layer} (version {version if type(version) is int else None})".lstrip()
                for layer, version in zip(value, versions, strict=True)
            ]
            extras.append((Extra(name, "trait"), order_of(list(map(str, value)), layers)))
        else:
            extras.append((Extra(f"__dict__.{name}"), value))
    return Fields([*pairs, *extras], ordered)


_BUILTINS: dict[str, Callable[[Call], Node]] = {
    "builtins.complex": lambda call: Value.of(complex(*call.arguments)),
    "builtins.frozenset": lambda call: _set(list(*call.arguments)),
    "builtins.set": lambda call: _set(list(*call.arguments)),
    "collections.Counter": _mapping,
    "collections.OrderedDict": _mapping,
    "collections.defaultdict": _mapping,
    "torch.Size": lambda call: Elements(list(*call.arguments)),
}
