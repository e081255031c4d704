"""What the objects in an inert pickle stand for. An unknown one is compared by its parts."""

from collections.abc import Callable
from typing import Any

from unscathed.comparison.formats import limits, numpy_arrays, torch_files, torch_tensors
from unscathed.comparison.formats.contents import Entry, Item, Value
from unscathed.comparison.formats.flatten import (
    ITSELF,
    Elements,
    Fields,
    Node,
    Phrase,
    Resolve,
    flatten,
)
from unscathed.comparison.formats.pickles import Call, Dict, Global, Set
from unscathed.comparison.formats.sources import Held, Span

# Outside torch.save, a tensor's pickle holds its storage as a small file in the legacy form.
_EMBEDDED_STORAGE = "torch.storage._load_from_bytes"


def entries_of(root: Any, path: str, size: int, name: str = "") -> list[Entry]:
    """The tensors and values in `root`, which came from `size` bytes of the file at `path`."""
    return flatten(root, resolver(path, size), size, name)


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
        return Held(path, data).whole()

    return lambda node: _resolve(node, data_of)


def _resolve(node: Any, data_of: Callable[[Any], Span]) -> Node:
    if isinstance(node, Item):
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
    if node.arguments and getattr(node.arguments[0], "name", "") == _EMBEDDED_STORAGE:
        storage = torch_files.load_pickles(data_of(node.arguments[0]))
        node = Call(node.function, (storage, *node.arguments[1:]))
    known = _BUILTINS.get(node.name)
    found = known(node) if known else torch_tensors.rebuild(node)
    return found or numpy_arrays.rebuild(node, data_of) or _object(node)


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
    fields += [(ITSELF, part) for part in (call.entries, call.elements) if part is not None]
    return Fields(fields)


def _mapping(call: Call) -> Node:
    # Its attributes are left out. A state dict keeps its modules' versions there.
    pairs = list(call.entries.pairs()) if call.entries else []
    if call.arguments and type(call.arguments[0]) is list:
        pairs += [(key, value) for key, value in call.arguments[0]]
    elif call.arguments and type(call.arguments[0]) is Dict:
        pairs += call.arguments[0].pairs()
    return Fields(pairs)


_BUILTINS: dict[str, Callable[[Call], Node]] = {
    "builtins.complex": lambda call: Value.of(complex(*call.arguments)),
    "builtins.frozenset": lambda call: _set(list(*call.arguments)),
    "builtins.set": lambda call: _set(list(*call.arguments)),
    "collections.Counter": _mapping,
    "collections.OrderedDict": _mapping,
    "collections.defaultdict": _mapping,
    "torch.Size": lambda call: Elements(list(*call.arguments)),
}
