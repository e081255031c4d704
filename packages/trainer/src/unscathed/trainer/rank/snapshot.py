"""All that a rank must carry over a heal or a resume, as one safetensors file."""

import safetensors.torch
import torch

from unscathed.trainer.rank.model import named_buffers
from unscathed.trainer.rank.replica import Replica


def _live_tensors(replica: Replica) -> dict[str, torch.Tensor]:
    tensors = {f"weights/{name}": weight for name, weight in replica.weights.items()}
    tensors |= {f"buffers/{name}": buffer for name, buffer in named_buffers(replica.model).items()}
    for name, state in replica.adam_state().items():
        tensors |= {f"optimizer/{name}/{key}": tensor for key, tensor in state.items()}
    return {name: tensor.detach() for name, tensor in tensors.items()}


def collect(replica: Replica) -> dict[str, torch.Tensor]:
    groups = replica.optimizer.param_groups
    return {
        **_live_tensors(replica),
        # The fused Adam of Transformer Engine and Apex counts steps in its groups.
        "optimizer/group_steps": torch.tensor([int(group.get("step", 0)) for group in groups]),
        "scheduler/steps": torch.tensor(replica.scheduler.num_steps),
        "data/position": torch.tensor([replica.batches.epoch.number, replica.batches.cursor]),
        "data/shuffler": replica.batches.epoch.shuffler,
    }


def encode(tensors: dict[str, torch.Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.cpu() for name, tensor in tensors.items()})


def take(replica: Replica) -> bytes:
    return encode(collect(replica))


def restore(replica: Replica, data: bytes) -> None:
    saved = safetensors.torch.load(data)
    for name, tensor in _live_tensors(replica).items():
        tensor.copy_(saved[name])
    groups = replica.optimizer.param_groups
    for group, steps in zip(groups, saved["optimizer/group_steps"].tolist(), strict=True):
        if steps:
            group["step"] = steps
    # Stepping, and not just setting the count, is what updates the live learning rate.
    replica.scheduler.step(int(saved["scheduler/steps"]) - replica.scheduler.num_steps)
    epoch, cursor = saved["data/position"].tolist()
    replica.batches.seek(epoch, cursor, saved["data/shuffler"])
