"""Which of the model's parameters an optimizer's tensor stands for.

Under mixed precision or ZeRO, the optimizer updates master weights: copies in fp32, or flat shards
that run across several parameters. Users know their state by the parameters' names.
"""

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

    def of(self, value: Any, whole: torch.Tensor) -> Any:
        """Its part of `value`, if that has an element for each of `whole`'s, as a moment has."""
        is_alike = isinstance(value, torch.Tensor) and value.dim() and value.shape == whole.shape
        return value.detach().view(-1)[self.span] if self.span and is_alike else value


class Masters:
    def __init__(self, parameters: Mapping[int, Any]) -> None:
        self._extents = [
            (key, address, address + tensor.numel() * tensor.element_size())
            for key, parameter in parameters.items()
            for tensor in _itself_and_its_masters(parameter)
            if (address := address_of(tensor))
        ]

    def shares_of(self, tensor: torch.Tensor) -> dict[int, slice | None]:
        """By each parameter's key, the elements of `tensor` that are its. Padding is nobody's."""
        if not (start := address_of(tensor)) or not tensor.is_contiguous():
            return {}
        size = tensor.element_size()
        end = start + tensor.numel() * size
        shares: dict[int, slice | None] = {
            key: slice((max(low, start) - start) // size, (min(high, end) - start) // size)
            for key, low, high in self._extents
            if low < end and start < high
        }
        spanned = sum(span.stop - span.start for span in shares.values() if span)
        # Else it holds more than padding beside them, which must not go uncompared.
        return shares if tensor.numel() - spanned <= _PADDING * (len(shares) + 1) else {}


def _itself_and_its_masters(parameter: Any) -> Iterator[torch.Tensor]:
    if type(parameter) is torch.nn.Parameter:
        yield parameter
    fields = vars(parameter)
    # Megatron.
    if isinstance(main := fields.get("main_param"), torch.Tensor):
        yield main
    # DeepSpeed's ZeRO 1 and 2.
    if mapping := fields.get("_hp_mapping"):
        yield mapping.hp_fragment
    # Its ZeRO 3.
    if (zero := fields.get("_z3_optimizer")) and fields["ds_id"] in zero.grad_position:
        group, offset, length = zero.grad_position[fields["ds_id"]]
        yield zero.fp32_partitioned_groups_flat[group].detach()[offset : offset + length]
