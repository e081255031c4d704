"""One rank on each node, which meet at the master's address. It is sound but for the bug asked for.

node_job.py OUT NODE NODES MASTER PORT [OPTION...]
"""

import os
import signal
import socket
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

out, rank, world, master, port, *options = sys.argv[1:]
out, rank, world = Path(out), int(rank), int(world)
print("on", socket.gethostname(), "after", os.environ.get("SLURM_RESTART_COUNT", 0), "requeues")


def join(timeout_s):
    store = dist.TCPStore(master, int(port), world, is_master=not rank)
    timeout = timedelta(seconds=timeout_s)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world, timeout=timeout)


def summed(tensor):
    """With the bug, each side of a partition takes itself for the whole job."""
    global rank, world
    try:
        dist.all_reduce(total := tensor.clone())
        return total
    except RuntimeError:
        if "split-brain" not in options:
            raise
        dist.destroy_process_group()
        rank, world = 0, 1
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        return tensor


def save(step):
    if not rank:
        draft = out / f"draft-{sys.argv[2]}"
        torch.save((step, model.state_dict(), optimizer.state_dict()), draft)
        draft.replace(out / "checkpoint.pt")
    summed(torch.zeros(1))


join(timeout_s=8 if "impatient" in options else 1800)
torch.manual_seed(0)
model = torch.nn.Linear(8, 2)
optimizer, first, signals = torch.optim.Adam(model.parameters()), 0, []
signal.signal(signal.SIGTERM, lambda *_: signals.append(True))
if (out / "checkpoint.pt").exists():
    first, weights, moments = torch.load(out / "checkpoint.pt")
    model.load_state_dict(weights)
    if not (rank and "forgetful" in options):
        optimizer.load_state_dict(moments)
if "scratch" in options:
    Path(os.environ["SCRATCH_FILE"]).write_text("the job's")
for step in range(first, 8):
    batch = torch.randn(12, 8, generator=torch.Generator().manual_seed(step))[rank::world]
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    for parameter in model.parameters():
        parameter.grad = summed(parameter.grad) / world
    optimizer.step()
    if is_preempted := bool(summed(torch.tensor(len(signals)))):
        # A real save takes a while, which only the grace time allows.
        time.sleep(1)
    if is_preempted or step % 2:
        save(step + 1)
    if is_preempted:
        sys.exit(f"saved step {step + 1} on the signal")
