"""Two ranks, each with a shard of the checkpoint, that are sound but for the bug asked for.

python two_ranks.py OUT [NAME...]

It starts its ranks itself, and waits for both.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

if "RANK" not in os.environ:
    with tempfile.TemporaryDirectory() as t:
        shared = {
            **os.environ,
            "WORLD_SIZE": "2",
            "STORE": f"{t}/store",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        command = [sys.executable, *sys.argv]
        ranks = [subprocess.Popen(command, env={**shared, "RANK": rank}) for rank in "01"]
        sys.exit(sum(rank.wait() != 0 for rank in ranks))

import torch
import torch.distributed as dist

out, *planted = sys.argv[1:]
out, has, rank = Path(out), planted.__contains__, int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{os.environ['STORE']}", rank=rank, world_size=2)
torch.manual_seed(0)
model = torch.nn.Linear(32, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append(True))


def on_any_rank(fact):
    dist.all_reduce(flag := torch.tensor(float(fact)))
    return bool(flag)


def save(step):
    try:
        torch.save(model.state_dict(), out / f"ck-{step}-{rank}.pt")
    except (OSError, RuntimeError):
        if not has("one_rank_fails_alone"):
            raise
    if not has("no_barrier"):
        dist.barrier()
    if rank == 0:
        (out / "latest.draft").write_text(str(step))
        os.replace(out / "latest.draft", out / "latest")


newest = [int((out / "latest").read_text()) if (out / "latest").exists() else 0]
if not has("each_rank_decides"):
    dist.broadcast_object_list(newest)
if first := newest[0]:
    model.load_state_dict(torch.load(out / f"ck-{first}-{rank}.pt"))
for step in range(first + 1, 8):
    optimizer.zero_grad()
    batch = torch.randn(4, 32, generator=torch.Generator().manual_seed(2 * step + rank))
    model(batch).square().mean().backward()
    for weight in model.parameters():
        dist.all_reduce(weight.grad)
    optimizer.step()
    must_stop = bool(signals) if has("each_rank_stops_alone") else on_any_rank(bool(signals))
    if step % 3 == 0 or must_stop:
        save(step)
    if must_stop:
        sys.exit(1)
