"""Summing gradients over micro-batches and ranks.

Float addition is not associative, so a cell's loss would change the bits of every later step.
The exact sum turns each micro-batch's gradient into fixed point first. Integers then give the same
total however the micro-batches are shared out and in whatever order an all-reduce adds them.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel

from unscathed.trainer.config import TrainingError

_ONE = 2.0**32
# Below this, 2,048 terms fit in an int64.
_LARGEST = 2.0**20
# Elements at a time, so that the intermediate results stay in the cache.
_CHUNK = {"cpu": 1 << 16, "cuda": 1 << 26}


class DeferredDDP(DistributedDataParallel):  # type: ignore[misc]
    """Megatron's DDP, whose all-reduce is not left to `finalize_model_grads`."""

    def finish_grad_sync(self, *args: Any, **kwargs: Any) -> None:
        pass

    def sum_gradients(self) -> None:
        super().finish_grad_sync()


def _all_reduce(tensor: torch.Tensor, group: dist.ProcessGroup) -> None:
    if group.size() > 1:
        dist.all_reduce(tensor, group=group)


def _in_chunks(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    return zip(*(tensor.split(_CHUNK[tensor.device.type]) for tensor in tensors), strict=True)


class GradientSum:
    """Megatron's own accumulation and all-reduce, in float32.

    `total` is one flat tensor: gradients, the routers' token counts, and three tallies.
    """

    _dtype = torch.float32

    def __init__(self, ddp: DeferredDDP, device: torch.device) -> None:
        self._ddp = ddp
        self._buffers = [*ddp.buffers, *ddp.expert_parallel_buffers]
        self._counters = [
            b for name, b in ddp.named_buffers() if name.endswith("tokens_per_expert")
        ]
        sizes = [buffer.grad_data.numel() for buffer in self._buffers]
        counts = sum(counter.numel() for counter in self._counters)
        self.total = torch.zeros(sum(sizes) + counts + 3, dtype=self._dtype, device=device)
        *self._sums, self._extras = self.total.split([*sizes, counts + 3])
        self._counts, self._tallies = self._extras.split([counts, 3])
        self._loss, self._tokens, self._out_of_range = self._tallies

    def reset(self) -> None:
        self._ddp.zero_grad_buffer()
        for tensor in (self.total, *self._counters):
            tensor.zero_()

    def add_loss(self, token_losses: torch.Tensor) -> None:
        self._loss += self._encode(token_losses.detach().sum())
        self._tokens += token_losses.numel()

    def reduce_in_world(self) -> torch.Tensor:
        """Sum over this torch.distributed world: one cell, or in the baseline all of them."""
        self._reduce_gradients()
        if self._counters:
            self._counts.copy_(torch.cat(self._counters))
        _all_reduce(
            self._extras, parallel_state.get_data_parallel_group(with_context_parallel=True)
        )
        _all_reduce(self._tallies, parallel_state.get_pipeline_model_parallel_group())
        return self.total

    def accept(self, total: torch.Tensor) -> float:
        """Put the mean gradient per token where Megatron expects it, and return the mean loss."""
        self.total.copy_(total)
        if self._out_of_range:
            raise TrainingError(
                f"met {int(self._out_of_range)} gradient or loss values that are not finite or "
                f"exceed {_LARGEST:g}, which the exact sum cannot hold"
            )
        tokens = int(self._tokens)
        for buffer, summed in zip(self._buffers, self._sums, strict=True):
            for gradients, sums in _in_chunks(buffer.grad_data, summed):
                gradients.copy_(self._decode(sums) / tokens)
        # Megatron sums these again, but only their order against their mean moves the bias.
        sizes = [counter.numel() for counter in self._counters]
        for counter, summed in zip(self._counters, self._counts.split(sizes), strict=False):
            counter.copy_(summed)
        return float(self._decode(self._loss) / tokens)

    def between_backward_passes(self) -> None:
        """Do nothing, since Megatron goes on adding to its buffers."""

    def _reduce_gradients(self) -> None:
        self._ddp.sum_gradients()
        for buffer, summed in zip(self._buffers, self._sums, strict=True):
            summed.copy_(buffer.grad_data)

    def _encode(self, values: torch.Tensor) -> torch.Tensor:
        return values

    def _decode(self, values: torch.Tensor) -> torch.Tensor:
        return values


class ExactSum(GradientSum):
    """The same in 64-bit fixed point, so that the order of the terms does not matter."""

    _dtype = torch.int64

    def between_backward_passes(self) -> None:
        """Empty Megatron's buffers, so that they never hold more than one micro-batch."""
        for buffer, summed in zip(self._buffers, self._sums, strict=True):
            for gradients, sums in _in_chunks(buffer.grad_data, summed):
                # Most rows of a large embedding have none.
                if gradients.any():
                    sums += self._encode(gradients)
                    gradients.zero_()

    def _reduce_gradients(self) -> None:
        self.between_backward_passes()
        for buffer, summed in zip(self._buffers, self._sums, strict=True):
            _all_reduce(summed, buffer.data_parallel_group)

    def _encode(self, values: torch.Tensor) -> torch.Tensor:
        # NaN, Inf and huge values all cast to the least int64, and two of those add up to 0.
        self._out_of_range += values.numel() - (values.abs() < _LARGEST).sum()
        return (values.float() * _ONE).round().long()

    def _decode(self, values: torch.Tensor) -> torch.Tensor:
        return values.double() / _ONE
