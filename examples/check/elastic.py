"""FSDP2 with distributed checkpointing, which resumes on any number of ranks and nodes.

unscathed check --ranks 2,3,1 -- torchrun --nproc-per-node {ranks} --master-port {port} \\
    elastic.py --out {out}

unscathed check --nodes 2 -- torchrun --nnodes {nodes} --node-rank {node} --master-addr {master} \\
    --master-port {port} elastic.py --out {out}
"""

import argparse
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

# Each of the sizes divides the global batch, so every sample has the same weight.
STEPS, SAVE_EVERY, GLOBAL_BATCH = 9, 3, 24

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
out = parser.parse_args().out

dist.init_process_group("gloo", timeout=timedelta(seconds=30))
rank, world = dist.get_rank(), dist.get_world_size()
mesh = dist.init_device_mesh("cpu", (world,))
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 4))
for module in (model[0], model[3], model):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)


def current_state() -> dict:
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments}


# The metadata is written last, so a folder without it is a save that did not finish.
first_step = max((int(path.parent.name) for path in out.glob("*/.metadata")), default=0)
if first_step:
    dcp.load(state := current_state(), checkpoint_id=out / str(first_step))
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )

for step in range(first_step, STEPS):
    # The global batch depends on the step alone, and each rank takes its share of it.
    data = torch.Generator().manual_seed(step)
    inputs = torch.randn(GLOBAL_BATCH, 16, generator=data)[rank::world]
    labels = torch.randint(4, (GLOBAL_BATCH,), generator=data)[rank::world]
    # A new rank has no saved generator, so each step seeds the dropout anew.
    torch.manual_seed(step * world + rank)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
    if (step + 1) % SAVE_EVERY == 0:
        dcp.save(current_state(), checkpoint_id=out / str(step + 1))
dist.destroy_process_group()
