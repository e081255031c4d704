"""The two layers that Megatron has only through Transformer Engine."""

from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.tensor_parallel import gather_from_sequence_parallel_region
from torch.nn.attention import SDPBackend, sdpa_kernel


class SequenceParallelNorm(torch.nn.RMSNorm):
    """RMSNorm whose gradient Megatron sums over the ranks that split a sequence."""

    def __init__(self, config: Any, hidden_size: int, eps: float) -> None:
        super().__init__(hidden_size, eps=eps, dtype=config.params_dtype)
        vars(self.weight)["sequence_parallel"] = config.sequence_parallel


class ContextParallelAttention(torch.nn.Module):
    """Causal attention from this rank's queries to the keys and values of the whole sequence."""

    def __init__(self, **ignored: Any) -> None:
        super().__init__()
        self._group = parallel_state.get_context_parallel_group()

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        """Takes [sequence, batch, head, width] and returns [sequence, batch, hidden]."""
        both = gather_from_sequence_parallel_region(torch.stack([key, value], 1), group=self._group)
        key, value = both.repeat_interleave(query.shape[2] // key.shape[2], dim=3).unbind(1)
        positions = self._positions(len(key), query.device)
        causal = positions[self._group.rank()].unsqueeze(1) >= positions.flatten()
        query, key, value = (tensor.movedim(0, 2) for tensor in (query, key, value))
        # The fused GPU kernels do not promise equal bits from run to run.
        with sdpa_kernel(SDPBackend.MATH):
            mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value, causal)
        return mixed.movedim(2, 0).flatten(2)

    def _positions(self, length: int, device: torch.device) -> torch.Tensor:
        """Row r lists the tokens of rank r: the r-th chunk from the front, then from the back."""
        size = self._group.size()
        front, back = torch.arange(length, device=device).view(2, size, -1)
        return torch.cat([front, back.flip(0)], dim=1)
