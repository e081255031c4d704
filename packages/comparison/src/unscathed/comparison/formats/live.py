"""Objects in this process, such as a state dict, read as their saved form would be."""

import enum
import io
import pickle
import sys
from argparse import Namespace
from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from typing import Any

from unscathed.comparison.formats import pickles
from unscathed.comparison.formats.arithmetic import computed, slabs
from unscathed.comparison.formats.contents import Contents, Item, Unreadable, Value, in_format
from unscathed.comparison.formats.errors import blaming
from unscathed.comparison.formats.flatten import (
    ITSELF,
    PLAIN,
    Elements,
    Fields,
    Node,
    Phrase,
    flatten,
)
from unscathed.comparison.formats.pickled_objects import mapping_fields, resolver
from unscathed.comparison.formats.reading import named
from unscathed.comparison.formats.torch_tensors import RAW_DTYPES, REQUIRES_GRAD, with_dtype
from unscathed.core import TensorView
from unscathed.core.dtypes import DTYPES
from unscathed.core.errors import UsageError

_INERT = (pickles.Call, pickles.Dict, pickles.Set, pickles.Global, Fields)


def read_object(root: object, description: str, other_side: Contents | None = None) -> Contents:
    """An object's entries: those of its `state_dict()`, unless the other side saved it whole."""
    saved_whole = {
        entry.item.text
        for entry in (other_side.entries if other_side else ())
        if entry.name.endswith("__class__") and isinstance(entry.item, Value)
    }
    with blaming(description):
        entries = flatten(root, _Resolver(description, saved_whole), None)
    if all(entry.role != "state" for entry in entries):
        raise UsageError(f"{description} holds no tensors and no values.")
    contents = named(in_format("memory", entries), "value")
    contents.stem = contents.stem and ""
    return contents


class _Resolver:
    def __init__(self, description: str, saved_whole: Collection[str]) -> None:
        self._resolve_inert = resolver(description, sys.maxsize)
        self._saved_whole = saved_whole

    def __call__(self, thing: Any) -> Node:
        kind = f"{type(thing).__module__}.{type(thing).__qualname__}"
        if isinstance(thing, Item) or type(thing) in _INERT:
            return self._resolve_inert(thing)
        is_container = isinstance(thing, Mapping | list | tuple) or hasattr(thing, "state_dict")
        if isinstance(thing, type) or (is_container and kind in self._saved_whole):
            return self._as_saved(thing, kind)
        if isinstance(thing, Mapping):
            saves_attributes = isinstance(thing, dict) and not isinstance(thing, Counter)
            attributes = getattr(thing, "__dict__", {}) if saves_attributes else {}
            # Some classes of dicts keep each item as an attribute too.
            extra = {name: value for name, value in attributes.items() if name not in thing}
            return mapping_fields(thing.items(), extra, ordered=isinstance(thing, OrderedDict))
        if isinstance(thing, list | tuple):
            return Elements(thing)
        if isinstance(thing, set | frozenset):
            return Phrase("set", thing, Elements(thing), unordered=True)
        if kind.startswith("numpy.") and hasattr(thing, "dtype"):
            # The types of ml_dtypes are numbers, though most are of the kind V.
            is_number = thing.dtype.kind not in "OSTUVmM" and thing.dtype.char not in "gG"
            # A masked array has its mask beside its numbers.
            if kind.startswith("numpy.ma.") or not (is_number or thing.dtype.name in DTYPES):
                return self._as_saved(thing, kind)
            if thing.ndim == 0 and kind != "numpy.ndarray":
                plain = thing.item()
                return Value.of(plain) if type(plain) in PLAIN else self._as_saved(thing, kind)
        if hasattr(thing, "dtype") and hasattr(thing, "shape"):
            return _tensor(thing)
        if isinstance(thing, enum.Enum):
            return Phrase(kind, [thing.value], Elements([thing.value]))
        if hasattr(thing, "state_dict"):
            return self(thing.state_dict())
        if hasattr(thing, "__dict__") and (is_dataclass(thing) or isinstance(thing, Namespace)):
            return Fields([("__class__", Value("name", kind)), *vars(thing).items()])
        return self._as_saved(thing, kind)

    def _as_saved(self, thing: object, kind: str) -> Node:
        """The object as its pickle would be read."""
        # Its repr() might hold an address, a false alarm, or hide its state, a false pass.
        if type(thing) is object:
            return Unreadable("a bare object() has nothing to compare but its identity")
        pickler = _Pickler()
        try:
            pickler.dump(thing)
        except Exception as error:
            return Unreadable(f"a {kind} in memory cannot be pickled, and so not compared: {error}")
        root = pickles.load_whole(pickler.stream.getbuffer(), pickler.tensors.__getitem__)
        node = Value.of(root) if type(root) in PLAIN else self(root)
        # As a field, the root is known again if its parts lead back to it.
        return Fields([(ITSELF, root)]) if isinstance(node, Fields) else node


class _Pickler(pickle.Pickler):
    """A pickler that refers to torch's tensors, and does not copy them."""

    def __init__(self) -> None:
        self.stream = io.BytesIO()
        self.tensors: list[Node] = []
        super().__init__(self.stream, protocol=4)

    def persistent_id(self, thing: object) -> int | None:
        if not isinstance(thing, getattr(sys.modules.get("torch"), "Tensor", ())):
            return None
        self.tensors.append(_tensor(thing))
        return len(self.tensors) - 1


def _tensor(thing: Any) -> Node:
    torch = sys.modules.get("torch")
    dtype = str(thing.dtype).removeprefix("torch.")
    try:
        is_raw = torch and dtype in RAW_DTYPES
        view = TensorView.of(thing.view(getattr(torch, RAW_DTYPES[dtype])) if is_raw else thing)
    except UsageError as error:
        return Unreadable(str(error))
    tensor = computed("a tensor in memory", view.dtype, view.shape, lambda: slabs(view))
    found = with_dtype(tensor, dtype)
    # Whether any other tensor needs a gradient tells only how it was computed.
    if torch and isinstance(thing, torch.nn.Parameter):
        return Fields([(ITSELF, found), (REQUIRES_GRAD, thing.requires_grad)])
    return found
