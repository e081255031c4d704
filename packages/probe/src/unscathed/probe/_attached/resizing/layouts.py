"""Where a rank's tensors lie in the whole ones, under DTensor, DeepSpeed's ZeRO and Megatron."""

import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

_MEGATRON = "megatron.core.parallel_state"


class Layout(NamedTuple):
    whole: tuple[int, ...]
    # For each axis, the indices in the whole that this rank has.
    indices: list[torch.Tensor]

    @classmethod
    def unsplit(cls, shape: Any) -> "Layout":
        return cls(tuple(shape), [torch.arange(size, device="cpu") for size in shape])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.indices))

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def layout_of_dtensor(tensor: Any) -> Layout | None:
    """None if its ranks hold terms of a sum, or if its shards are not where torch puts them."""
    layout, mesh = Layout.unsplit(tensor.shape), tensor.device_mesh
    coordinate = mesh.get_coordinate() or ()
    for mesh_axis, (placement, at) in enumerate(zip(tensor.placements, coordinate, strict=False)):
        if placement.is_partial():
            return None
        if not placement.is_replicate():
            # FSDP over tensor parallelism takes a piece of each of several runs.
            runs = _chunks(layout.indices[placement.dim], getattr(placement, "split_factor", 1))
            pieces = [_chunks(run, mesh.size(mesh_axis))[at] for run in runs]
            layout.indices[placement.dim] = torch.cat(pieces)
    return layout if layout.shape == tuple(tensor._local_tensor.shape) else None


def layout_of_parameter(parameter: Any) -> Layout | None:
    """Of one that is no DTensor. None if no library says how it is split."""
    fields = vars(parameter)
    if "ds_shape" in fields:
        return Layout.unsplit(fields["ds_shape"])
    if not (megatron := _megatron()):
        return None
    if not fields.get("tensor_model_parallel"):
        return Layout.unsplit(parameter.shape)
    is_an_experts = fields.get("allreduce") is False
    group = (
        megatron.get_expert_tensor_parallel_group()
        if is_an_experts
        else megatron.get_tensor_model_parallel_group()
    )
    axis, whole = fields["partition_dim"], list(parameter.shape)
    whole[axis] *= group.size()
    layout = Layout.unsplit(whole)
    runs = layout.indices[axis].view(fields["partition_stride"], group.size(), -1)
    layout.indices[axis] = runs[:, group.rank()].flatten()
    return layout


def megatron_names(model: torch.nn.Module) -> Iterator[tuple[int, str]]:
    """By each parameter's id, the name that it has if one rank holds all layers and experts."""
    pending = [("", model)] if _megatron() else []
    for prefix, module in pending:
        for name, parameter in module._parameters.items():
            # The last stage of a pipeline has a copy of the embedding.
            is_tied = getattr(parameter, "shared", False) and prefix == "output_layer."
            yield id(parameter), "embedding.word_embeddings.weight" if is_tied else prefix + name
        for name, child in module.named_children():
            if name == "local_experts":
                experts: Any = child
                first = vars(module)["ep_group"].rank() * len(experts)
                pending += [(f"{prefix}{name}.{n}.", x) for n, x in enumerate(experts, first)]
            elif name.isdecimal() and "layer_number" in vars(child):
                pending.append((f"{prefix}{vars(child)['layer_number'] - 1}.", child))
            else:
                pending.append((prefix if name == "module" else f"{prefix}{name}.", child))


def _megatron() -> Any:
    megatron = sys.modules.get(_MEGATRON)
    return megatron if megatron and megatron.model_parallel_is_initialized() else None


def _chunks(index: torch.Tensor, count: int) -> list[torch.Tensor]:
    """As `torch.chunk`, with empty ones at the end where that gives too few."""
    size = -(-len(index) // count)
    return [index[at * size : (at + 1) * size] for at in range(count)]
