"""A rank's part in publishing its cell's weights, whole and under Transformers' names."""

import json
from typing import Any

import safetensors.torch
import torch
import torch.distributed as dist

from unscathed.trainer.rank.model import matrices_of, splitting_group
from unscathed.trainer.rank.replica import Replica
from unscathed.trainer.rollout import PIECES
from unscathed.trainer.rollout.conversion import exported, sum_of_digests


def piece_of_weights(replica: Replica, rank: int, piece: int) -> bytes:
    """A line of JSON, and a safetensors file of what this is the first rank in its cell to hold."""
    mode, tensors = replica.config.mode, dict[str, torch.Tensor]()
    place = rank % (mode.tp * mode.cp)
    sends_experts = place < mode.ep * mode.etp and place % mode.etp == 0
    for name, weight in list(replica.weights.items())[piece::PIECES]:
        whole = _gathered(name, weight)
        if sends_experts if ".experts." in name else place == 0:
            for theirs, part in exported(name, whole, replica.config.model):
                # safetensors refuses tensors that share memory.
                tensors[theirs] = (part if part is whole else part.clone()).cpu().contiguous()
    head = {"sum": sum_of_digests(tensors), "upcoming": replica.batches.upcoming()}
    return json.dumps(head).encode() + b"\n" + safetensors.torch.save(tensors)


def _gathered(name: str, weight: Any) -> torch.Tensor:
    own: torch.Tensor = weight.detach()
    group = splitting_group(name, weight)
    if group is None or group.size() == 1:
        return own
    shards = [torch.empty_like(own) for _ in range(group.size())]
    dist.all_gather(shards, own, group=group)
    by_matrix = zip(
        *(matrices_of(name, shard, weight.partition_dim) for shard in shards), strict=True
    )
    return torch.cat([part for parts in by_matrix for part in parts], weight.partition_dim)
