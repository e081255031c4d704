import subprocess

import pytest
import torch

from support.jobs import python


def test_cuda_with_no_gpu_is_an_error(unscathed, monkeypatch, runs):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    process = unscathed("run", "no_failure", "--mode=dp2", "--device=cuda")
    assert (process.returncode, "--device cuda needs a GPU" in process.stderr) == (2, True)
    assert not list(runs.glob("*"))


def test_the_cpu_shim_is_not_among_what_every_rank_loads():
    script = "import sys, unscathed.trainer.entry.rank; print(*sys.modules)"
    loaded = subprocess.run(python(script), capture_output=True, text=True, check=True).stdout
    assert "unscathed.trainer.rank.replica" in loaded
    assert "cpu_shim" not in loaded


def test_sends_staged_through_the_host_arrive(tmp_path):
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
        dist.destroy_process_group()
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ranks = [subprocess.Popen(python(script, tmp_path / "store", r, device)) for r in (0, 1)]
    assert [rank.wait() for rank in ranks] == [0, 0]


@pytest.mark.gpu_only
@pytest.mark.parametrize("scenario", ["with_failure", "straggler"])
def test_it_passes_on_gpus(passes, scenario):
    assert passes(scenario, "dp2_cp2_pp2", "--device=cuda", "--precision=bf16")["step_s"] > 0
