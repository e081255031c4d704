"""Who this process is, if the job does not say."""

import os
import sys
from typing import Any


def guess_place() -> tuple[int, int, str]:
    """Its cell, rank and shard. Outside Megatron, each process is taken for a whole replica.

    The shard names the number of replicas, so that a job of another size in the folder is no peer.
    """
    state: Any = sys.modules.get("megatron.core.parallel_state")
    if state and state.model_parallel_is_initialized():
        tp, cp = state.get_tensor_model_parallel_rank(), state.get_context_parallel_rank()
        pp, ep = state.get_pipeline_model_parallel_rank(), state.get_expert_model_parallel_rank()
        rank = pp * state.get_context_parallel_world_size() + cp
        rank = rank * state.get_tensor_model_parallel_world_size() + tp
        shard = f"tp{tp}_pp{pp}_cp{cp}_ep{ep} of dp{state.get_data_parallel_world_size()}"
        return state.get_data_parallel_rank(), rank, shard
    if dist := initialised_distributed():
        return dist.get_rank(), 0, f"dp{dist.get_world_size()}"
    return int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or 0), 0, "rank0"


def initialised_distributed() -> Any:
    dist: Any = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None
