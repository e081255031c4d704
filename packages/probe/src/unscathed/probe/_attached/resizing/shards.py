"""A rank's state as shards of whole tensors, under names that do not depend on the layout."""

import zlib
from typing import Any

import torch

from unscathed.core.shard_sums import HELD, Shard
from unscathed.probe._attached.masters import start_of_partition
from unscathed.probe._attached.readings import UNREADABLE, address_of, local
from unscathed.probe._attached.resizing.layouts import (
    Layout,
    layout_of_dtensor,
    layout_of_parameter,
    megatron_names,
)
from unscathed.probe._attached.resizing.summing import can_be_summed, sums_of
from unscathed.probe._attached.snapshots import Named

_INNER = "inner."


class Shards:
    """Keys are as in the state: a part, a parameter's name, and perhaps more."""

    def __init__(self, named: Named) -> None:
        self._parameters = named.parameters
        self._pieces = {piece.name: piece for _, pieces in named.updated for piece in pieces}
        names = dict(pair for model in named.models for pair in megatron_names(model))
        self._names = {own: names[id(p)] for own, p in named.parameters.items() if id(p) in names}
        self._shards: dict[str, Any] = {}

    def hold(self, key: str) -> None:
        self._shards[key] = HELD

    def add(self, key: str, tensor: Any) -> None:
        data = local(tensor)
        if not data.dim() or (not data.numel() and data is tensor):
            return
        if not can_be_summed(data) or (data.numel() and not address_of(data)):
            self._shards[key] = UNREADABLE
        elif shard := self._shard(key, tensor, data.detach()):
            self._shards[key] = shard.as_json()
        else:
            self._shards[key] = None

    def with_plain(self, values: dict[str, str]) -> dict[str, Any]:
        """With those of `values` that are no tensors, as a step count is."""
        merged = {key: text for key, text in values.items() if "] " not in text} | self._shards
        return {self._whole_name(key): value for key, value in merged.items() if value is not None}

    def _shard(self, key: str, tensor: Any, data: torch.Tensor) -> Shard | None:
        """None for a piece of a tied copy, which is split otherwise than its original."""
        layout, start = self._place(key, tensor)
        dtype = str(data.dtype).removeprefix("torch.")
        if layout is None:
            sums = sums_of(data, Layout.unsplit(data.shape).indices)
            return Shard(dtype, tuple(data.shape), None, "", sums)
        shape = tuple(data.shape)
        if start is not None:
            # DeepSpeed pads the last partition.
            piece = data.flatten()[: max(layout.size - start, 0)]
            is_tied = getattr(self._parameters[_parameter_in(key)], "shared", False)
            if is_tied and piece.numel() < layout.size:
                return None
            data, shape = piece.new_zeros(layout.size), (piece.numel(),)
            data[start : start + len(piece)] = piece
        where = [index.tolist() for index in layout.indices], start or 0, shape if start else ()
        region = f"{zlib.crc32(repr(where).encode()):08x}"
        return Shard(dtype, shape, layout.whole, region, sums_of(data, layout.indices))

    def _place(self, key: str, tensor: Any) -> tuple[Layout | None, int | None]:
        """Its layout, and where it starts if it is a flat piece of what that gives this rank."""
        if hasattr(tensor, "placements"):
            return layout_of_dtensor(tensor), None
        name = _parameter_in(key)
        if (parameter := self._parameters.get(name)) is None:
            return None, None
        layout, piece = layout_of_parameter(parameter), self._pieces.get(name)
        if tensor is parameter:
            return layout, start_of_partition(parameter)
        if piece and piece.span:
            is_alike = tensor.numel() == piece.span.stop - piece.span.start
            if is_alike and piece.start is not None:
                return layout or Layout.unsplit(parameter.shape), piece.start
            return None, None
        return layout if layout and layout.shape == tensor.shape else None, None

    def _whole_name(self, key: str) -> str:
        name = _parameter_in(key)
        return key.replace(name, self._names[name], 1) if name in self._names else key


def _parameter_in(key: str) -> str:
    return key.split("/")[1].removeprefix(_INNER)
