"""torch's tensors, from the calls by which a pickle would rebuild them."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

from unscathed.comparison.formats import arithmetic, format_1, limits, shards
from unscathed.comparison.formats.contents import Unreadable, Value
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.flatten import ITSELF, Extra, Fields, Node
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
    "QUInt4x2": "uint8",
    "QUInt2x4": "uint8",
}
_NUMBERS_IN_A_BYTE = {"QUInt4x2": 2, "QUInt2x4": 4}
QUANTISED_DTYPES = {"qint32": "int32", "qint8": "int8", "quint8": "uint8"}
# Types that pack several numbers in a byte, or give their bits no meaning.
RAW_DTYPES = {
    **dict.fromkeys(("float4_e2m1fn_x2", "bits1x8", "bits2x4", "bits4x2", "bits8"), "uint8"),
    "bits16": "uint16",
}
_PLACEMENTS = {"Shard": "shard", "_StridedShard": "shard", "Replicate": "replicate"}
# nn.Buffer sets these, and other formats have no place for them.
BUFFER_FLAGS = ("_is_buffer", "persistent")
REQUIRES_GRAD = Extra("requires_grad", "trait")


class Storage:
    """The elements that tensors view. The legacy format fills in `span` after the pickle."""

    __slots__ = ("big_endian", "dtype", "elements", "kind", "span")
    span: Span

    def __init__(self, kind: Global, elements: Any, big_endian: bool = False) -> None:
        name = kind.name.rpartition(".")[2].removesuffix("Storage")
        if name not in _STORAGE_DTYPES:
            raise Damaged(f"holds a {kind.name[:100]}, which is not supported")
        self.kind, self.dtype = name, _STORAGE_DTYPES[name]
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
    if function.startswith("device_tensor") and format_1.is_wanted():
        return None
    if module in ("torch._utils", "torch._tensor") and function in _REBUILDERS:
        return _REBUILDERS[function](*call.arguments)
    return None


def _plain(storage: Storage, offset: Any, shape: Any, strides: Any, *rest: Any) -> Node:
    tensor = _flagged(storage.tensor(storage.dtype, offset, shape, strides), *rest[2:])
    return _needing_grad(tensor, bool(rest) and rest[0])


def _typed(storage: Storage, offset: Any, shape: Any, strides: Any, *rest: Any) -> Node:
    name = rest[2].name.removeprefix("torch.")
    if (dtype := RAW_DTYPES.get(name, name)) not in DTYPES:
        return Unreadable(f"the dtype {name} is not supported")
    tensor = _flagged(storage.tensor(dtype, offset, shape, strides), *rest[3:])
    return _needing_grad(with_dtype(tensor, name), rest[0])


def with_dtype(tensor: Tensor, name: str) -> Tensor | Fields:
    """The tensor, with the name of its type beside it if that is one of RAW_DTYPES."""
    if name not in RAW_DTYPES:
        return tensor
    return Fields([(ITSELF, tensor), ("dtype", Value("name", f"torch.{name}"))])


def _needing_grad(tensor: Node, requires_grad: Any) -> Node:
    return Fields([(ITSELF, tensor), (REQUIRES_GRAD, True)]) if requires_grad is True else tensor


def _parameter(data: Any, requires_grad: Any, hooks: Any, state: Any = None) -> Node:
    return _with_attributes(Fields([(ITSELF, data), (REQUIRES_GRAD, requires_grad)]), _state(state))


def _from_device(data: Any, dtype: Any, device: Any, requires_grad: Any) -> Node:
    """A tensor of a device such as XLA, which saves a copy from the CPU."""
    return _needing_grad(Fields([(ITSELF, data)]), requires_grad)


def _flagged(tensor: Tensor, flags: Dict | None = None) -> Tensor:
    found = flags.by_name() if flags else {}
    negated, conjugated = bool(found.get("neg")), bool(found.get("conj"))
    if negated or conjugated:
        return arithmetic.with_signs_flipped(tensor, negated=negated, conjugated=conjugated)
    return tensor


def _state(state: Any) -> dict[str, Any]:
    """A tensor's attributes. A subclass with a __getstate__ may save anything in their place."""
    try:
        return attributes_in(state)
    except Damaged:
        return {"__state__": state}


def _with_attributes(tensor: Any, attributes: dict[str, Any]) -> Node:
    attributes.pop("_is_param", None)
    flags = BUFFER_FLAGS if "_is_buffer" in attributes else ()
    fields = ((Extra(k, "trait") if k in flags else k, v) for k, v in attributes.items())
    return Fields([(ITSELF, tensor), *fields])


def _subclass(function: Global, kind: Global, arguments: Any, state: Any) -> Node:
    if not function.name.endswith("._rebuild_wrapper_subclass"):
        # What an unknown function makes has a `__class__` already, which names that function.
        is_subclass = function.name.startswith("torch._utils.") and kind.name != "torch.Tensor"
        named = [(Extra("__class__", "trait"), kind)] if is_subclass else []
        made = Fields([(ITSELF, Call(function, arguments)), *named])
        return _with_attributes(made, _state(state))
    dtype, shape = arguments[1].name.removeprefix("torch."), arguments[2]
    if kind.name.endswith(".ShardedTensor"):
        found = _sharded_tensor(dtype, counts(as_sequence(shape)), *state[:3])
    elif kind.name.endswith(".DTensor"):
        found = _dtensor(dtype, counts(as_sequence(shape)), attributes_in(state))
    elif _holds_a_tensor((attributes := _state(state)).values()):
        found = Fields([("__class__", kind), ("shape", shape), *attributes.items()])
    else:
        return Unreadable(f"a {kind.name} was saved without its values")
    return _needing_grad(found, arguments[-1])


def _holds_a_tensor(nodes: Iterable[Any]) -> bool:
    """Whether one of them is a tensor, or a list or a dict with a tensor in it."""
    members = (m for node in nodes for m in (node if isinstance(node, list | tuple) else [node]))
    return any(type(member) is Call and "._rebuild_" in member.name for member in members)


def _local_shard(node: Any) -> Tensor | None:
    """The tensor that `node` makes, without its attributes."""
    for _ in range(limits.NESTING):
        if type(node) is Call:
            node = rebuild(node)
        elif isinstance(node, Fields):
            node = next((value for key, value in node.pairs if key is ITSELF), None)
        else:
            break
    return node if isinstance(node, Tensor) else None


def _dtensor(dtype: str, shape: Shape, attributes: dict[str, Any]) -> Node:
    local, spec = _local_shard(attributes.pop("_local_tensor")), attributes.pop("_spec")
    if local is None or local.dtype != RAW_DTYPES.get(dtype, dtype):
        return Unreadable("the DTensor's local shard is not a plain tensor")
    local = dataclasses.replace(local, sharding=_sharding(shape, spec.attributes()))
    return _with_attributes(with_dtype(local, dtype), attributes)


def _sharded_tensor(dtype: str, shape: Shape, local_shards: Any, _: Any, group: Call) -> Node:
    """What FSDP1's sharded state dict holds. A rank has any number of shards of it."""
    chunks = []
    for shard in local_shards:
        fields = shard.attributes()
        if (local := _local_shard(fields["tensor"])) is None or local.dtype != dtype:
            return Unreadable("the ShardedTensor's local shard is not a plain tensor")
        chunks.append((counts(fields["metadata"].attributes()["shard_offsets"]), local))
    rank, ranks = counts(group.attributes()[key] for key in ("global_rank", "global_world_size"))
    if dtype not in DTYPES:
        return Unreadable(f"the dtype {dtype} is not supported")
    if ranks == 1:
        return shards.tiled_or_unreadable(dtype, shape, chunks)
    nothing = (0,) * len(shape)
    placed = (
        dataclasses.replace(local, sharding=Sharding(shape, (), origin, (), rank))
        for origin, local in chunks or [(nothing, Tensor(dtype, nothing, ()))]
    )
    return Fields([(ITSELF, local) for local in placed])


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
    if storage.kind not in _NUMBERS_IN_A_BYTE:
        return Fields([(ITSELF, storage.tensor(storage.dtype, offset, shape, strides)), *scheme])
    # The numbers lie end to end, and the storage may go on with bytes that were never set.
    sizes = counts(as_sequence(shape))
    steps = zip(sizes, counts(strides), strict=True)
    reach = counts([offset])[0] + 1 + sum((size - 1) * stride for size, stride in steps)
    used = -(-reach // _NUMBERS_IN_A_BYTE[storage.kind]) if all(sizes) else 0
    packed = _exact(storage.tensor("uint8", 0, [used], None))
    dtype = Value("name", f"torch.{storage.kind.lower()}")
    layout = {"dtype": dtype, "shape": sizes, "strides": strides, "offset": offset}
    return Fields([(ITSELF, packed), *layout.items(), *scheme])


_REBUILDERS: dict[str, Callable[..., Node]] = {
    "tensor": _plain,
    "tensor_v2": _plain,
    "tensor_v3": _typed,
    "parameter": _parameter,
    "parameter_with_state": _parameter,
    "device_tensor_from_cpu_tensor": _from_device,
    "device_tensor_from_numpy": _from_device,
    "from_type": _subclass,
    "from_type_v2": _subclass,
    "sparse_tensor": _sparse,
    "qtensor": _quantised,
    "meta_tensor_no_storage": lambda *_: Unreadable("a meta tensor has no values"),
    "wrapper_subclass": lambda kind, *_: Unreadable(f"a {kind.name} was saved without its values"),
}
