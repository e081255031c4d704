"""Stock DDP, restarted by torchrun, with the probe where docs/own-trainer.md puts it."""

import sys
import textwrap

import pytest

from support.jobs import events
from unscathed.faults import Fault
from unscathed.harness import Phase, create_comparison_app_and_run_ci

TRAIN = """
    import os, pathlib, sys
    import torch, torch.distributed as dist
    from unscathed import probe

    checkpoint, rank = pathlib.Path(sys.argv[1]), int(os.environ["RANK"])
    # torchrun keeps its store, and with it the addresses of the ranks that it has killed.
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    torch.manual_seed(0)
    data = torch.randn(5, 2, 4, 8)
    layers = torch.nn.Sequential(torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 1))
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.Adam(model.parameters())
    probe.track("model", model)
    probe.track("optimizer", optimizer)
    first = 0
    if checkpoint.exists():
        first, weights, moments = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    probe.resumed(first)


    def share_buffers():
        for buffer in model.buffers():
            dist.broadcast(buffer, src=0)


    for step in range(first, 5):
        share_buffers()
        probe.begin_step(step)
        optimizer.zero_grad()
        loss = model(data[step, rank]).square().mean()
        loss.backward()
        probe.point("before_commit")
        probe.samples([2 * step + rank])
        probe.gradients()
        probe.metric("loss", loss.item())
        optimizer.step()
        probe.commit()
        if step % 2:
            with probe.saving(step + 1):
                if rank == 0:
                    state = (step + 1, model.state_dict(), optimizer.state_dict())
                    torch.save(state, checkpoint.with_suffix(".draft"))
                    checkpoint.with_suffix(".draft").replace(checkpoint)
    share_buffers()
    probe.finish(5)
    dist.destroy_process_group()
"""


@pytest.mark.scheduled_only
def test_a_survivor_commits_the_struck_step_and_torchrun_restarts_both(runs, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    (tmp_path / "train.py").write_text(textwrap.dedent(TRAIN))

    def command(mode, phase, dump_dir):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return [*torchrun, *local, "--max-restarts=2", tmp_path / "train.py", dump_dir / "saved.pt"]

    # Step 2 is redone. Step 3 stands, if the survivor gets to save before torchrun ends it.
    faults = [Fault("kill", step=step, point="before_commit") for step in (2, 3)]
    phases = [Phase("train", steps=5, faults=faults)]
    create_comparison_app_and_run_ci("ddp", command, command, None, phases)[1]("dp2")
    target = runs / "ddp-dp2/target/train"
    assert len(events(target, "launch")) == 1
    assert {e["attempt"] for e in events(target, "evidence") if e["step"] == 2} == {0, 1}
