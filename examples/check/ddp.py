"""DistributedDataParallel, restarted by torchrun.

unscathed check -- torchrun --nproc-per-node 2 --max-restarts 2 --master-port {port} \\
    ddp.py --out {out}
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

STEPS, SAVE_EVERY = 9, 3

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
checkpoint = parser.parse_args().out / "checkpoint.pt"
checkpoint.parent.mkdir(parents=True, exist_ok=True)

# torchrun's store outlives a restart, with the addresses of the dead ranks in it.
store, rank, world = next(dist.rendezvous("env://"))
store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
dist.init_process_group("gloo", store=store, rank=rank, world_size=world)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 4))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
parallel = nn.parallel.DistributedDataParallel(model)
torch.manual_seed(1 + rank)

first_step = 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    torch.set_rng_state(saved["rngs"][rank])
    first_step = saved["step"]

for step in range(first_step, STEPS):
    data = torch.Generator().manual_seed(step * world + rank)
    inputs, labels = torch.randn(8, 16, generator=data), torch.randint(4, (8,), generator=data)
    optimizer.zero_grad()
    nn.functional.cross_entropy(parallel(inputs), labels).backward()
    optimizer.step()
    if (step + 1) % SAVE_EVERY == 0:
        rngs = [torch.empty_like(torch.get_rng_state()) for _ in range(world)]
        dist.all_gather(rngs, torch.get_rng_state())
        if rank == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            draft = checkpoint.with_suffix(".tmp")
            torch.save({**state, "rngs": rngs, "step": step + 1}, draft)
            os.replace(draft, checkpoint)
        dist.barrier()
dist.destroy_process_group()
