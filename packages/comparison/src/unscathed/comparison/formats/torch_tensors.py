"""torch's tensors, from the calls by which a pickle would rebuild them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from unscathed.comparison.formats import arithmetic
from unscathed.comparison.formats.contents import Unreadable
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.flatten import ITSELF, Fields, Node
from unscathed.comparison.formats.pickles import Call, Dict, Global, as_sequence, attributes_in
from unscathed.comparison.formats.sources import Span
from unscathed.comparison.formats.tensor import Shape, Sharding, Tensor, counts, stored
from unscathed.core.dtypes import DTYPES

_STORAGE_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "ComplexDouble": "complex128",
    "ComplexFloat": "complex64",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "Untyped": "uint8",
    "QInt32": "int32",
    "QInt8": "int8",
    "QUInt8": "uint8",
}
# Types that pack several numbers in a byte, or give their bits no meaning.
RAW_DTYPES = {
    **dict.fromkeys(("float4_e2m1fn_x2", "bits1x8", "bits2x4", "bits4x2", "bits8"), "uint8"),
    "bits16": "uint16",
}
_PLACEMENTS = {"Shard": "shard", "_StridedShard": "shard", "Replicate": "replicate"}


class Storage:
    """The elements that tensors view. The legacy format fills in `span` after the pickle."""

    __slots__ = ("big_endian", "dtype", "elements", "span")
    span: Span

    def __init__(self, kind: Global, elements: Any, big_endian: bool = False) -> None:
        name = kind.name.rpartition(".")[2].removesuffix("Storage")
        if name not in _STORAGE_DTYPES:
            raise Damaged(f"holds a {kind.name[:100]}, which is not supported")
        self.dtype = _STORAGE_DTYPES[name]
        (self.elements,) = counts([elements])
        self.big_endian = big_endian

    @property
    def size(self) -> int:
        return self.elements * DTYPES[self.dtype].itemsize

    def as_tensor(self) -> Tensor:
        return self.tensor(self.dtype, 0, [self.elements], None)

    def tensor(self, dtype: str, offset: Any, shape: Any, strides: Any) -> Tensor:
        found = stored(self.span, dtype, as_sequence(shape), strides, offset)
        return arithmetic.byte_swapped(found) if self.big_endian else found


def rebuild(call: Call) -> Node | None:
    """What `call` makes, if it is one of torch's ways to make a tensor."""
    module, _, function = call.name.rpartition("._rebuild_")
    if module in ("torch._utils", "torch._tensor") and function in _REBUILDERS:
        return _REBUILDERS[function](*call.arguments)
    return None


def _plain(storage: Storage, offset: Any, shape: Any, strides: Any, *rest: Any) -> Node:
    return _flagged(storage.tensor(storage.dtype, offset, shape, strides), *rest[2:])


def _typed(storage: Storage, offset: Any, shape: Any, strides: Any, *rest: Any) -> Node:
    name = rest[2].name.removeprefix("torch.")
    if (dtype := RAW_DTYPES.get(name, name)) not in DTYPES:
        return Unreadable(f"the dtype {name} is not supported")
    tensor = _flagged(storage.tensor(dtype, offset, shape, strides), *rest[3:])
    return tensor if dtype == name else Fields([(ITSELF, tensor), ("dtype", rest[2])])


def _flagged(tensor: Tensor, flags: Dict | None = None) -> Tensor:
    found = flags.by_name() if flags else {}
    negated, conjugated = bool(found.get("neg")), bool(found.get("conj"))
    if negated or conjugated:
        return arithmetic.with_signs_flipped(tensor, negated=negated, conjugated=conjugated)
    return tensor


def _with_attributes(tensor: Any, attributes: dict[str, Any]) -> Node:
    attributes.pop("_is_param", None)
    return Fields([(ITSELF, tensor), *attributes.items()])


def _subclass(function: Global, kind: Global, arguments: Any, state: Any) -> Node:
    made = Call(function, arguments)
    if not function.name.endswith("._rebuild_wrapper_subclass"):
        return _with_attributes(made, attributes_in(state))
    attributes = attributes_in(state)
    if not kind.name.endswith(".DTensor"):
        inner = [value for value in attributes.values() if type(value) is Call]
        if not any("._rebuild_" in value.name for value in inner):
            return Unreadable(f"a {kind.name} was saved without its values")
        return Fields([("__class__", kind), ("shape", arguments[2]), *attributes.items()])
    local, spec = rebuild(attributes.pop("_local_tensor")), attributes.pop("_spec")
    while isinstance(local, Fields):
        inner_tensor = dict(local.pairs).get(ITSELF)
        local = rebuild(inner_tensor) if type(inner_tensor) is Call else None
    if not isinstance(local, Tensor):
        return Unreadable("the DTensor's local shard is not a plain tensor")
    sharding = _sharding(counts(as_sequence(arguments[2])), spec.attributes())
    return _with_attributes(dataclasses.replace(local, sharding=sharding), attributes)


def _sharding(shape: Shape, spec: dict[str, Any]) -> Sharding | None:
    mesh = spec["mesh"].attributes()
    if mesh["_coordinate_on_dim"] is None:
        return None
    coordinate = counts(mesh["_coordinate_on_dim"])
    if "_layout" in mesh:
        layout = mesh["_layout"].attributes()
        axes = [a.attributes()["shape"] for a in layout.get("axes", ())] or layout["shape"]
        sizes = counts(math.prod(counts(a if type(a) is tuple else [a])) for a in axes)
        rank = mesh.get("_rank")
    else:
        ranks: Any = rebuild(mesh["mesh"])
        sizes, rank = ranks.shape, ranks.view().item(coordinate)
    placements = tuple(map(_placement, spec["placements"]))
    orders = [counts(entry.arguments[1]) for entry in spec.get("shard_order") or ()]
    strided = any(factor > 1 for _, _, factor in placements)
    if not strided and any(list(order) != sorted(order) for order in orders):
        placements = tuple(("a custom shard order", 0, 1) for _ in placements)
    if not len(sizes) == len(coordinate) == len(placements):
        raise Damaged("is damaged: a DTensor's mesh does not match its placements")
    return Sharding(shape, sizes, coordinate, placements, rank if type(rank) is int else -1)


def _placement(placement: Call) -> tuple[str, int, int]:
    name, fields = placement.name.rpartition(".")[2], placement.attributes()
    kind = "sum" if (name, fields.get("reduce_op")) == ("Partial", "sum") else name
    axis, factor = counts([fields.get("dim", 0), fields.get("split_factor", 1)])
    return _PLACEMENTS.get(name, kind), axis, factor


def _sparse(layout: Any, data: tuple[Any, ...]) -> Node:
    compressed = len(data) == 4 and type(data[3]) is Call
    positions = ("offsets", "indices") if compressed else ("indices",)
    exact = [(name, _exact(rebuild(part))) for name, part in zip(positions, data, strict=False)]
    rest = zip(("values", "shape"), data[len(positions) :], strict=False)
    return Fields([("layout", layout), *exact, *rest])


def _exact(tensor: Any) -> Any:
    return dataclasses.replace(tensor, exact=True)


def _quantised(storage: Storage, offset: Any, shape: Any, strides: Any, *rest: Any) -> Node:
    scheme = zip(("scheme", "scale", "zero_point", "axis"), rest[0], strict=False)
    return Fields([(ITSELF, storage.tensor(storage.dtype, offset, shape, strides)), *scheme])


_REBUILDERS: dict[str, Callable[..., Node]] = {
    "tensor": _plain,
    "tensor_v2": _plain,
    "tensor_v3": _typed,
    "parameter": lambda data, *_: _with_attributes(data, {}),
    "parameter_with_state": lambda data, *rest: _with_attributes(data, attributes_in(rest[2])),
    "from_type": _subclass,
    "from_type_v2": _subclass,
    "sparse_tensor": _sparse,
    "qtensor": _quantised,
    "meta_tensor_no_storage": lambda *_: Unreadable("a meta tensor has no values"),
    "wrapper_subclass": lambda kind, *_: Unreadable(f"a {kind.name} was saved without its values"),
}
