import subprocess

import pytest

from support.jobs import python
from unscathed.core import UsageError
from unscathed.modes import FTTestMode
from unscathed.trainer import devices


@pytest.mark.parametrize(
    ("gpus", "backend", "used"),
    [
        (0, "gloo", [None] * 4),
        (1, "gloo", [0] * 4),
        (3, "gloo", [0, 1, 2, 0]),
        (8, "nccl", [0, 1, 2, 3]),
    ],
)
def test_nccl_needs_a_gpu_for_each_rank(gpus, backend, used):
    placed = [devices.place(FTTestMode(dp=2, tp=2), c, r, gpus) for c in (0, 1) for r in (0, 1)]
    assert [(p.gpu, p.backend) for p in placed] == [(gpu, backend) for gpu in used]


@pytest.mark.parametrize(("machines", "backend"), [(4, "nccl"), (3, "gloo")])
def test_on_a_cluster_each_cell_counts_the_gpus_of_its_own_node(machines, backend):
    placed = [devices.place(FTTestMode(dp=4, tp=2), 3, rank, 2, machines) for rank in (0, 1)]
    assert [(p.gpu, p.backend) for p in placed] == [(0, backend), (1, backend)]


def test_cuda_with_no_gpu_is_an_error_and_auto_falls_back(monkeypatch):
    monkeypatch.setattr(devices, "_count_gpus", lambda: 0)
    assert devices.gpus_for("auto") == 0
    with pytest.raises(UsageError, match="--device cuda needs a GPU"):
        devices.gpus_for("cuda")
    monkeypatch.setattr(devices, "_count_gpus", lambda: 2)
    assert [devices.gpus_for(device) for device in ("auto", "cuda", "cpu")] == [2, 2, 0]


def test_torchs_warning_of_a_toolkit_with_no_gpu_stays_out_of_the_progress():
    # Only a CUDA build of torch gives it, so it is given here in the same way.
    script = """
        import logging, unscathed.trainer.rank
        logging.getLogger("torch.utils.cpp_extension").warning("No CUDA runtime is found")
    """
    assert subprocess.run(python(script), capture_output=True, check=True).stderr == b""
