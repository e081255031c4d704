"""One replica of a torchft job, which heals from a live peer. torchft.yaml describes the job."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torchft import Manager, ProcessGroupGloo

try:
    from unscathed.probe import samples
except ImportError:
    samples = len

STEPS, BATCH = 24, 4
replica, replicas = int(os.environ["REPLICA"]), int(os.environ["REPLICAS"])

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)


def state_dict() -> dict:
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def load_state_dict(state: dict) -> None:
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])


store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
manager = Manager(
    pg=ProcessGroupGloo(timeout=timedelta(seconds=20)),
    state_dict=state_dict,
    load_state_dict=load_state_dict,
    min_replica_size=1,
    use_async_quorum=False,
    replica_id=str(replica),
    rank=0,
    world_size=1,
    store_addr="127.0.0.1",
    store_port=store.port,
    hostname="127.0.0.1",
)

while manager.current_step() < STEPS:
    manager.start_quorum()
    first = (manager.current_step() * replicas + replica) * BATCH
    data = torch.Generator().manual_seed(first)
    inputs = torch.randn(BATCH, 16, generator=data)
    labels = torch.randint(4, (BATCH,), generator=data)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    # torchft's DDP wrapper would raise on the survivors when a peer dies in the all-reduce.
    for work in [manager.allreduce(parameter.grad) for parameter in model.parameters()]:
        work.wait()
    if manager.should_commit():
        samples(range(first, first + BATCH))
        optimizer.step()
manager.shutdown()
