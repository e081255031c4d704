"""From nested dicts and lists to names such as `optimizer.state.0.exp_avg`.

The names are those that torch.distributed.checkpoint gives, so formats compare with each other.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from unscathed.comparison.formats import format_1, limits
from unscathed.comparison.formats.contents import (
    PATH,
    Entry,
    Item,
    Role,
    Value,
    order_of,
    trait,
    within,
)
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.tensor import Tensor

PLAIN = frozenset((type(None), bool, int, float, complex, str, bytes))
ITSELF = object()
"""The key of a field that keeps its owner's name."""

EMPTY = "__empty__"
"""The trait of a dict that holds nothing."""
PATH_TRAIT = ".__path__"
"""Tells apart what has one name but loads differently, as `{'a': {'b': w}}` and `{'a.b': w}` do."""
AT_THE_TOP = Value(PATH, "one key at the top")
"""The path of a value that has no such trait."""

# A module runs its layers in the order of this plain dict.
_LAYERS = "_modules"
# What a name or a value costs besides its characters.
_OVERHEAD = 20


class Fields(NamedTuple):
    pairs: Iterable[tuple[Any, Any]]
    ordered: bool = False


class Extra(NamedTuple):
    """The key of a field that manifests of format 1 lack."""

    name: str
    role: Role = "state"


class Elements(NamedTuple):
    nodes: Iterable[Any]


class Phrase(NamedTuple):
    """One value, such as `torch.device('cpu')`, if its parts are plain. Else `otherwise`."""

    word: str
    parts: Iterable[Any]
    otherwise: Fields | Elements
    unordered: bool = False


Node = Item | Fields | Elements | Phrase
Resolve = Callable[[Any], Node]
"""Says what an object of a type outside PLAIN is."""


def flatten(
    root: Any, resolve: Resolve, size: int | None, name: str = "", *, with_paths: bool = False
) -> list[Entry]:
    """The named entries in `root`. `size`, that of its file, bounds what it may expand to."""
    path = "" if with_paths and not format_1.is_wanted() else None
    entries = _Walk(resolve, size, set()).entries(name, path, root)
    names = Counter(e.name for e in entries if e.role != "trait" and not _is_shard(e.item))
    # Keys such as 0 and "0" give one name. Such entries are spelled out, as `['state'][0]`.
    if clashes := {name for name, count in names.items() if count > 1}:
        entries = _Walk(resolve, size, clashes).entries(name, path, root)
    if size is not None:
        limits.VIEWS.require(sum(e.item.size for e in entries if type(e.item) is Tensor), size)
    return entries


def _is_shard(item: Item) -> bool:
    """Whether it is a shard of a ShardedTensor, of which a rank may hold several of one name."""
    return type(item) is Tensor and item.sharding is not None and not item.sharding.mesh


class _Walk:
    def __init__(self, resolve: Resolve, size: int | None, clashes: set[str]) -> None:
        self._resolve = resolve
        self._size = size
        self._spent = 0
        self._clashes = clashes
        self._entries: list[Entry] = []
        self._ancestors: dict[int, str] = {}
        self._paths: dict[str, str] = {}

    def entries(self, name: str, path: str | None, root: Any) -> list[Entry]:
        self._visit(name, name, path, root, self._node(root), 0)
        paths = (trait(at + PATH_TRAIT, Value(PATH, keys)) for at, keys in self._paths.items())
        return [*self._entries, *paths]

    def _visit(
        self, name: str, spelled: str, path: str | None, raw: Any, node: Node, depth: int
    ) -> None:
        """Add the entries of a node. `path` is None where paths are not recorded."""
        self._spend(len(name), depth)
        if id(raw) in self._ancestors:
            node = Value("reference", f"<what holds it, {self._ancestors[id(raw)] or 'the root'}>")
        if isinstance(node, Phrase):
            text = self._text(node, depth)
            node = node.otherwise if text is None else Value("object", text)
        children: Iterable[tuple[Any, Any, Node]] = ()
        if isinstance(node, Elements):
            children = [(at, child, self._node(child)) for at, child in enumerate(node.nodes)]
            node = self._as_one_value([child for _, _, child in children], depth) or node
        elif isinstance(node, Fields):
            children = ((key, child, self._node(child)) for key, child in node.pairs)
        if not isinstance(node, Fields | Elements):
            self._entries.append(Entry(spelled if name in self._clashes else name, node))
            if path and path != f"[{name!r}]":
                self._paths[self._entries[-1].name] = path
            return
        self._ancestors[id(raw)] = name
        parts = []
        for position, (key, child, found) in enumerate(children):
            if key is ITSELF:
                self._visit(name, spelled, path, child, found, depth + 1)
            elif type(key) is Extra:
                self._visit_extra(name, key, child, found, depth + 1)
            else:
                part = key if type(key) is str else self._key(name, key, position, depth)
                shown = repr(key) if key is part else part
                in_full = f"{spelled}[{shown}]" if self._clashes else ""
                inner, count = within(name, part or "''", "."), len(self._entries)
                step = f"[item {shown}]" if type(node) is Elements else f"[{shown}]"
                below = None if path is None else path + step
                self._visit(inner, in_full, below, child, found, depth + 1)
                if len(self._entries) == count:
                    self._entries.append(trait(within(inner, EMPTY, "."), Value.of(True)))
                parts.append(part)
        del self._ancestors[id(raw)]
        if len(parts) > 1 and type(node) is Fields and (node.ordered or name.endswith(_LAYERS)):
            self._entries.append(trait(within(name, "__order__", "."), order_of(parts)))

    def _key(self, name: str, key: Any, position: int, depth: int) -> str:
        """A key's part of a name. One that fits in no name, such as a tensor, is also a field."""
        if text := self._text(self._node(key), depth):
            return text
        self._visit_extra(name, Extra(f"#{position}.__key__"), key, self._node(key), depth + 1)
        return f"#{position}"

    def _visit_extra(self, owner: str, key: Extra, raw: Any, node: Node, depth: int) -> None:
        name, start = within(owner, key.name, "."), len(self._entries)
        self._visit(name, name, None, raw, node, depth)
        self._entries[start:] = [
            entry._replace(role=key.role if entry.role == "state" else entry.role, since=2)
            for entry in self._entries[start:]
        ]

    def _node(self, raw: Any) -> Node:
        node = Value.of(raw) if type(raw) in PLAIN else self._resolve(raw)
        self._spend(len(raw) if type(raw) is bytes else 0, 0)
        self._spend(len(node.text) if isinstance(node, Value) else 0, 0)
        return node

    def _as_one_value(self, nodes: list[Node], depth: int) -> Value | None:
        """A list of plain values. It equals such a tuple, as a checkpoint may swap the two."""
        if any(isinstance(node, Elements) for node in nodes):
            return None
        if (text := self._joined(nodes, depth)) is None:
            return None
        floats = nodes and all(isinstance(node, Value) and node.kind == "float" for node in nodes)
        return Value("floats" if floats else "list", f"[{text}]")

    def _text(self, node: Node, depth: int) -> str | None:
        """The node on one line, unless it holds tensors or fields."""
        self._spend(0, depth)
        if isinstance(node, Value):
            return node.text
        if isinstance(node, Elements):
            text = self._joined(map(self._node, node.nodes), depth)
            return None if text is None else f"[{text}]"
        if isinstance(node, Phrase):
            text = self._joined(map(self._node, node.parts), depth, node.unordered)
            return None if text is None else f"{node.word}({text})"
        return None

    def _joined(self, nodes: Iterable[Node], depth: int, unordered: bool = False) -> str | None:
        texts = []
        for node in nodes:
            if (text := self._text(node, depth + 1)) is None:
                return None
            texts.append(text)
        return ", ".join(sorted(texts) if unordered else texts)

    def _spend(self, characters: int, depth: int) -> None:
        if depth > limits.NESTING:
            raise Damaged(limits.TOO_DEEP)
        self._spent += characters + _OVERHEAD
        if self._size is not None:
            limits.NAMES.require(self._spent, self._size)
