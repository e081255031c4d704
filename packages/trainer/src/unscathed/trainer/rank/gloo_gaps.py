"""What Megatron expects of NCCL and gloo lacks."""

import contextlib
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist


def allow_uneven_all_gather() -> None:
    """Let all_gather take pieces of different sizes, as experts need with both ep and etp."""
    even_all_gather = dist.all_gather

    def all_gather(
        pieces: list[torch.Tensor], own: torch.Tensor, group: Any = None, async_op: bool = False
    ) -> Any:
        if len({piece.shape for piece in pieces}) == 1:
            return even_all_gather(pieces, own, group, async_op)
        pieces[dist.get_rank(group)].copy_(own)
        for position, piece in enumerate(pieces):
            dist.broadcast(piece, dist.get_process_group_ranks(group)[position], group)
        return None

    patch.object(dist, "all_gather", all_gather).start()


def allow_reduce_scatter() -> None:
    """Experts need it with etp, and torch 2.6's gloo lacks it."""

    def reduce_scatter(own: torch.Tensor, pieces: list[torch.Tensor], group: Any = None) -> None:
        dist.all_reduce(total := torch.cat(pieces), group=group)
        own.copy_(total.split([len(piece) for piece in pieces])[dist.get_rank(group)])

    patch.object(dist, "reduce_scatter", reduce_scatter).start()


def reduce_buckets_one_by_one() -> None:
    """Megatron would reduce them in one call, which gloo refuses for GPU tensors."""
    buffers = "megatron.core.distributed.param_and_grad_buffer"
    patch(f"{buffers}._coalescing_manager", lambda *_, **__: contextlib.nullcontext()).start()


def stage_sends_on_host() -> None:
    """Send and receive GPU tensors through host memory, since gloo takes no other."""
    unstaged = dist.batch_isend_irecv

    def batch_isend_irecv(operations: list[dist.P2POp]) -> list[Any]:
        tensors = [operation.tensor for operation in operations]
        for operation in operations:
            operation.tensor = operation.tensor.detach().to("cpu", copy=True)
        for request in unstaged(operations):
            request.wait()
        for operation, tensor in zip(operations, tensors, strict=True):
            if operation.op is dist.irecv:
                tensor.data.copy_(operation.tensor)
        return []

    patch.object(dist, "batch_isend_irecv", batch_isend_irecv).start()
