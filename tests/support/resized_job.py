"""A job that can resume on another number of ranks, in several layouts and with planted bugs.

resized_job.py OUT RANKS LAYOUT [OPTION...]. It forks its ranks, which is quicker than torchrun.
"""

import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.utils import parameters_to_vector

from unscathed import probe

STEPS, SAVE_EVERY, GLOBAL_BATCH = 6, 2, 24
out, world, layout, *options = Path(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:]
world = 2 if "ignores-size" in options else world


class Replicated:
    def __init__(self, model):
        self.model, self.forward = model, nn.parallel.DistributedDataParallel(model)
        self.optimizer = self.make_optimizer()

    def make_optimizer(self):
        return torch.optim.AdamW(self.model.parameters(), lr=0.01)

    def step(self):
        self.optimizer.step()

    def save(self, folder):
        if not rank:
            torch.save([self.model.state_dict(), self.optimizer.state_dict()], folder / "state.pt")

    def load(self, folder):
        weights, moments = torch.load(folder / "state.pt")
        if "buffers" in options:
            weights = {key: value for key, value in weights.items() if "running" not in key}
        self.model.load_state_dict(weights, strict=False)
        if "new-ranks" not in options or rank < 2:
            self.optimizer.load_state_dict(moments)


class Redundant(Replicated):
    def make_optimizer(self):
        from torch.distributed.optim import ZeroRedundancyOptimizer

        return ZeroRedundancyOptimizer(self.model.parameters(), torch.optim.AdamW, lr=0.01)

    def save(self, folder):
        self.optimizer.consolidate_state_dict()
        super().save(folder)


class Sharded(Replicated):
    def __init__(self, model):
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor import parallel

        mesh = dist.init_device_mesh("cpu", (data_ranks, world // data_ranks), mesh_dim_names="dt")
        if layout == "fsdp-tp":
            plan = {"0": parallel.ColwiseParallel(), "3": parallel.RowwiseParallel()}
            parallel.parallelize_module(model, mesh["t"], plan)
        self.model = self.forward = fully_shard(model, mesh=mesh["d"])
        self.optimizer = self.make_optimizer()

    def state(self):
        return dict(zip("wo", get_state_dict(self.model, self.optimizer), strict=True))

    def save(self, folder):
        dcp.save(self.state(), checkpoint_id=folder)

    def load(self, folder):
        dcp.load(state := self.state(), checkpoint_id=folder)
        moments = state["o"]["state"]["0.weight"]["exp_avg_sq"].to_local()
        if "lost-row" in options and rank == world - 1:
            moments[-2] = 0
        if "swapped-rows" in options:
            moments[[0, 1]] = moments[[1, 0]]
        set_state_dict(
            self.model, self.optimizer, model_state_dict=state["w"], optim_state_dict=state["o"]
        )


class Flat(Replicated):
    """ZeRO by hand: each rank updates a piece of all the weights, or every n-th of them."""

    def make_optimizer(self):
        self.piece = nn.Parameter(self.own(parameters_to_vector(self.model.parameters())))
        return torch.optim.AdamW([self.piece], lr=0.01)

    def own(self, flat, shift=0):
        padded = nn.functional.pad(flat.detach(), (0, -len(flat) % world))
        pieces = padded.view(-1, world).T if layout == "interleaved" else padded.view(world, -1)
        return pieces[(rank + shift) % world].clone()

    def gathered(self, piece):
        dist.all_gather(pieces := [torch.empty_like(piece) for _ in range(world)], piece.detach())
        flat = torch.stack(pieces, dim=int(layout == "interleaved")).flatten()
        return flat[: sum(parameter.numel() for parameter in self.model.parameters())]

    def step(self):
        self.piece.grad = self.own(parameters_to_vector(p.grad for p in self.model.parameters()))
        self.optimizer.step()
        flat = self.gathered(self.piece).split([p.numel() for p in self.model.parameters()])
        for parameter, values in zip(self.model.parameters(), flat, strict=True):
            parameter.data.copy_(values.view_as(parameter))

    def save(self, folder):
        state = self.optimizer.state[self.piece]
        moments = {key: self.gathered(x) if x.dim() else x for key, x in state.items()}
        if not rank:
            torch.save([self.model.state_dict(), moments], folder / "state.pt")

    def load(self, folder):
        weights, moments = torch.load(folder / "state.pt")
        self.model.load_state_dict(weights)
        self.piece.data = self.own(parameters_to_vector(self.model.parameters()))
        if "lost-tail" in options:
            moments["exp_avg"][-1] = 0
        shift = int("wrong-shard" in options)
        state = {key: self.own(x, shift) if x.dim() else x for key, x in moments.items()}
        self.optimizer.state[self.piece] = state


LAYOUTS = {"ddp": Replicated, "zero": Redundant, "flat": Flat, "interleaved": Flat}


def train():
    torch.manual_seed(0)
    inputs, labels = torch.randn(999, 16), torch.randint(4, (999,))
    middle = nn.Dropout(0.2) if "dropout" in options else nn.Identity()
    middle = nn.BatchNorm1d(64) if "batch-norm" in options else middle
    model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), middle, nn.Linear(64, 4))
    job = LAYOUTS.get(layout, Sharded)(model)
    first = max((int(path.parent.name) for path in out.glob("*/done")), default=0)
    if first:
        job.load(out / str(first))
    if "ema" in options:
        average = [parameter.detach().clone() for parameter in model.parameters()]
        if first and "lost-ema" not in options:
            average = torch.load(out / str(first) / "ema.pt")
    batch = GLOBAL_BATCH // 2 * data_ranks if "batch-per-rank" in options else GLOBAL_BATCH
    # The bug: the place in the data is counted in the batches of one rank, on two.
    offset = first * (12 * data_ranks - batch) * ("place-per-rank" in options)
    for step in range(first, STEPS):
        torch.manual_seed(step * 100 + rank)
        chosen = (
            offset + step * batch + torch.arange(batch)[rank // (world // data_ranks) :: data_ranks]
        )
        noise = torch.randn(len(chosen), 16) * ("noise" in options)
        if "noisy-labels" in options:
            labels[chosen] = torch.randint(4, chosen.shape)
        model.zero_grad()
        with torch.autocast("cpu", enabled="bf16" in options):
            loss = nn.functional.cross_entropy(job.forward(inputs[chosen] + noise), labels[chosen])
        (loss * (world if "scale" in options else 1)).backward()
        job.optimizer.param_groups[0]["lr"] = 0.01 * (world if "rate" in options else 1)
        if "counts" in options or "miscounts" in options:
            each = len(chosen) if "miscounts" in options else batch
            probe.state("other", {"tokens": (first or 2) * batch + (step - (first or 2)) * each})
        job.step()
        if "ema" in options:
            for mean, parameter in zip(average, model.parameters(), strict=True):
                mean.lerp_(parameter.detach(), 0.05 * (world if "decay" in options else 2))
        if (step + 1) % SAVE_EVERY == 0:
            (folder := out / str(step + 1)).mkdir(exist_ok=True)
            job.save(folder)
            if not rank and "ema" in options:
                torch.save(average, folder / "ema.pt")
            dist.barrier()
            if not rank:
                (folder / "done").touch()
            dist.barrier()


data_ranks = max(world // 2, 1) if layout == "fsdp-tp" else world
meeting = tempfile.TemporaryDirectory()
children = []
for rank in range(world):
    if not (child := os.fork()):
        meeting._finalizer.detach()
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{meeting.name}/store", rank=rank, world_size=world)
        train()
        dist.destroy_process_group()
        sys.exit()
    children.append(child)
sys.exit(sum(os.waitpid(child, 0)[1] != 0 for child in children))
