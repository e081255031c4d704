import os
import subprocess

import pytest
import torch

from support.checks import EMULATED, in_ci
from support.jobs import python


def test_cuda_with_no_gpu_is_an_error(unscathed, monkeypatch, runs):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    process = unscathed("run", "no_failure", "--mode=dp2", "--device=cuda")
    assert (process.returncode, "--device cuda needs a GPU" in process.stderr) == (2, True)
    assert not list(runs.glob("*"))


def test_what_stands_in_for_nccl_s_calls_gives_their_results(tmp_path):
    script = """
        import sys, torch, torch.distributed as dist
        from unscathed.trainer.rank import gloo_gaps
        rank, device = int(sys.argv[2]), sys.argv[3]
        dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
        gloo_gaps.stage_sends_on_host()
        mine = torch.full([3], float(rank), device=device)
        theirs = torch.full([3], -1.0, device=device, requires_grad=True)
        both = [dist.P2POp(dist.isend, mine, 1 - rank), dist.P2POp(dist.irecv, theirs, 1 - rank)]
        assert dist.batch_isend_irecv(both) == []
        assert theirs.tolist() == [1 - rank] * 3
        gloo_gaps.allow_reduce_scatter()
        own, pieces = torch.empty(1 + rank), [torch.ones(1), torch.full([2], 2.0 + rank)]
        dist.reduce_scatter(own, pieces)
        assert own.tolist() == [[2], [5, 5]][rank]
        dist.destroy_process_group()
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ranks = [subprocess.Popen(python(script, tmp_path / "store", r, device)) for r in (0, 1)]
    assert [rank.wait() for rank in ranks] == [0, 0]


ON_GPUS = {
    "a GPU for each rank": ("0,1", "dp2", "--precision=bf16"),
    "one GPU": ("0", "dp2_pp2", "--reduction=float"),
}


@pytest.mark.parametrize(("gpus", "mode", "flag"), in_ci(1, ON_GPUS))
def test_the_cuda_path_runs_on_emulated_gpus(passes, monkeypatch, backend, gpus, mode, flag):
    if backend != "local":
        pytest.skip("Ray counts the real GPUs")
    monkeypatch.setenv("PYTHONPATH", str(EMULATED))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    scenario = "no_failure" if "float" in flag else "with_failure"
    assert passes(scenario, mode, "--device=cuda", flag)["step_s"] > 0


def test_nothing_starts_cuda_or_the_cpu_shim_before_the_ranks_are_forked(tmp_path):
    (tmp_path / "transformer_engine.py").write_text("raise SystemExit('imported')")
    script = """
        import sys, torch, unscathed.trainer.entry.rank
        assert not torch.cuda.is_initialized()
        assert "unscathed.trainer.rank.cpu_shim" not in sys.modules
    """
    env = {**os.environ, "PYTHONPATH": f"{EMULATED}:{tmp_path}"}
    assert subprocess.run(python(script), env=env).returncode == 0


@pytest.mark.gpu_only
@pytest.mark.parametrize("scenario", ["with_failure", "straggler"])
def test_it_passes_on_gpus(passes, scenario):
    assert passes(scenario, "dp2_cp2_pp2", "--device=cuda", "--precision=bf16")["step_s"] > 0
