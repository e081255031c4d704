"""FSDP2 with distributed checkpointing.

unscathed check -- torchrun --nproc-per-node 2 --master-port {port} fsdp.py --out {out}
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

STEPS, SAVE_EVERY = 9, 3

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
out = parser.parse_args().out

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
mesh = dist.init_device_mesh("cpu", (world,))
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 4))
for module in (model[0], model[3], model):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
torch.manual_seed(1 + rank)


def current_state() -> dict:
    weights, moments = get_state_dict(model, optimizer)
    # Ranks that share a key are taken for copies of each other, and only one is saved.
    return {"model": weights, "optimizer": moments, f"rng{rank}": torch.get_rng_state()}


# The metadata is written last, so a folder without it is a save that did not finish.
first_step = max((int(path.parent.name) for path in out.glob("*/.metadata")), default=0)
if first_step:
    state = current_state()
    dcp.load(state, checkpoint_id=out / str(first_step))
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    torch.set_rng_state(state[f"rng{rank}"])

for step in range(first_step, STEPS):
    data = torch.Generator().manual_seed(step * world + rank)
    inputs, labels = torch.randn(8, 16, generator=data), torch.randint(4, (8,), generator=data)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
    if (step + 1) % SAVE_EVERY == 0:
        dcp.save(current_state(), checkpoint_id=out / str(step + 1))
dist.destroy_process_group()
