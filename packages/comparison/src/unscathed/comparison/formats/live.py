"""Objects in this process, such as a state dict, read as their saved form would be."""

import enum
import os
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from unscathed.comparison.formats.arithmetic import computed, slabs
from unscathed.comparison.formats.contents import Contents, Unreadable, Value
from unscathed.comparison.formats.errors import blaming
from unscathed.comparison.formats.flatten import PLAIN, Elements, Fields, Node, Phrase, flatten
from unscathed.comparison.formats.reading import named
from unscathed.comparison.formats.tensor import Tensor
from unscathed.core import TensorView
from unscathed.core.errors import UsageError


def read_object(root: object, description: str) -> Contents:
    with blaming(description):
        entries = flatten(root, _resolve, None)
    if not entries:
        raise UsageError(f"{description} holds no tensors and no values.")
    contents = named(Contents(entries), "value")
    contents.stem = contents.stem and ""
    return contents


def _resolve(thing: Any) -> Node:
    kind = f"{type(thing).__module__}.{type(thing).__qualname__}"
    if isinstance(thing, Value):
        return thing
    if isinstance(thing, Mapping):
        return Fields(thing.items())
    if isinstance(thing, list | tuple):
        return Elements(thing)
    if isinstance(thing, set | frozenset):
        return Phrase("set", thing, Elements(thing), unordered=True)
    if kind.startswith("numpy.") and kind != "numpy.ndarray" and getattr(thing, "ndim", 1) == 0:
        return Value.of(thing.item()) if type(thing.item()) in PLAIN else Value("str", str(thing))
    if hasattr(thing, "dtype") and hasattr(thing, "shape"):
        try:
            return _tensor(TensorView.of(thing))
        except UsageError as error:
            return Unreadable(str(error))
    if isinstance(thing, enum.Enum):
        return Phrase(kind, [thing.value], Elements([thing.value]))
    if kind in ("torch.dtype", "torch.device") or isinstance(thing, os.PathLike | range):
        return Value("name", str(thing))
    if hasattr(thing, "state_dict"):
        return _resolve(thing.state_dict())
    if hasattr(thing, "__dict__") and (is_dataclass(thing) or isinstance(thing, Namespace)):
        return Fields([("__class__", Value("name", kind)), *vars(thing).items()])
    # Its repr() might hold an address, a false alarm, or hide its state, a false pass.
    return Unreadable(f"a {kind} in memory cannot be compared. Save it, and compare the file")


def _tensor(view: TensorView) -> Tensor:
    return computed("a tensor in memory", view.dtype, view.shape, lambda: slabs(view))
