"""Which of the model's parameters an optimizer's tensor stands for.

Under mixed precision or ZeRO, the optimizer updates master weights: copies in fp32, or flat shards
that run across several parameters. Users know their state by the parameters' names.
"""

import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from unscathed.probe._attached.readings import address_of

# The most elements by which a library aligns one parameter.
_PADDING = 128


class Piece(NamedTuple):
    """The part of an optimizer's tensor that belongs to one parameter."""

    name: str
    # In its flattened elements. None for all of it.
    span: slice | None = None
    # Where that begins in the parameter's own flattened elements, if that is known.
    start: int | None = None

    def of(self, value: Any, whole: torch.Tensor) -> Any:
        """Its part of `value`, if that has an element for each of `whole`'s, as a moment has."""
        is_alike = isinstance(value, torch.Tensor) and value.dim() and value.shape == whole.shape
        return value.detach().view(-1)[self.span] if self.span and is_alike else value


class Masters:
    def __init__(self, parameters: Mapping[int, Any]) -> None:
        self._extents = [
            (key, address, address + tensor.numel() * tensor.element_size(), first)
            for key, parameter in parameters.items()
            for tensor, first in _itself_and_its_masters(parameter)
            if (address := address_of(tensor))
        ]

    def shares_of(self, tensor: torch.Tensor) -> dict[int, Piece]:
        """By each parameter's key, the elements of `tensor` that are its. Padding is nobody's."""
        if not (start := address_of(tensor)) or not tensor.is_contiguous():
            return {}
        size = tensor.element_size()
        end = start + tensor.numel() * size
        shares = {
            key: Piece(
                "",
                slice((max(low, start) - start) // size, (min(high, end) - start) // size),
                None if first is None else first + (max(low, start) - low) // size,
            )
            for key, low, high, first in self._extents
            if low < end and start < high
        }
        spanned = sum(p.span.stop - p.span.start for p in shares.values() if p.span)
        # Else it holds more than padding beside them, which must not go uncompared.
        return shares if tensor.numel() - spanned <= _PADDING * (len(shares) + 1) else {}


def start_of_partition(parameter: Any) -> int | None:
    """Under ZeRO 3, the first of a parameter's flattened elements that this rank keeps."""
    if (partition := vars(parameter).get("ds_tensor")) is None:
        return None
    return int(partition.numel() * torch.distributed.get_rank(parameter.ds_process_group))


def _start_of_main_param(parameter: Any) -> int | None:
    """Only Megatron's distributed optimizer knows it, which is among our callers in an update."""
    if not vars(parameter).get("main_param_sharded"):
        return 0
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "megatron.core.optimizer.distrib_optimizer":
            optimizer = frame.f_locals["self"]
            if parameter in optimizer.model_param_gbuf_map:
                return int(optimizer._get_model_param_range_map(parameter)["param"].start)
    return None


def _itself_and_its_masters(parameter: Any) -> Iterator[tuple[torch.Tensor, int | None]]:
    """Each with the first of the parameter's elements that it holds."""
    if type(parameter) is torch.nn.Parameter:
        yield parameter, start_of_partition(parameter) or 0
    fields = vars(parameter)
    # Megatron.
    if isinstance(main := fields.get("main_param"), torch.Tensor):
        yield main, _start_of_main_param(parameter)
    # DeepSpeed's ZeRO 1 and 2.
    if mapping := fields.get("_hp_mapping"):
        yield mapping.hp_fragment, mapping.lp_fragment_address.start
    # Its ZeRO 3.
    if (zero := fields.get("_z3_optimizer")) and fields["ds_id"] in zero.grad_position:
        group, offset, length = zero.grad_position[fields["ds_id"]]
        partition = zero.fp32_partitioned_groups_flat[group].detach()[offset : offset + length]
        yield partition, start_of_partition(parameter)
