"""Which device each rank uses, and what its collectives run on."""

import ctypes
import importlib.util
from dataclasses import dataclass

from unscathed.core.errors import UsageError
from unscathed.modes import FTTestMode
from unscathed.modes.placement import Placement


def require_libraries(*, rollouts: bool = False) -> None:
    modules = ["torch", "megatron", "safetensors", *(["transformers"] if rollouts else [])]
    for module in modules:
        if importlib.util.find_spec(module) is None:
            package = "megatron-core" if module == "megatron" else module
            raise UsageError(
                f"The reference trainer needs {package}, which is not installed. "
                f"In a checkout, run: pip install '.[{'rollout' if rollouts else 'trainer'}]'"
            )


def gpus_for(device: str) -> int:
    """How many GPUs to use for `--device`; 0 is the CPU."""
    gpus = 0 if device == "cpu" else _count_gpus()
    if device == "cuda" and gpus == 0:
        raise UsageError(
            "--device cuda needs a GPU, and torch sees none. Use --device cpu or auto."
        )
    return gpus


def _count_gpus() -> int:
    # Without the driver there is no need to spend seconds importing torch.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


@dataclass(frozen=True)
class Device:
    gpu: int | None
    backend: str


def place(mode: FTTestMode, cell: int, rank: int, gpus: int, machines: int = 1) -> Device:
    """A rank's GPU and backend, which are the same in the baseline and the target."""
    # NCCL refuses ranks that share a GPU, so those use gloo.
    if gpus == 0:
        return Device(None, "gloo")
    placement = Placement(mode, machines)
    backend = "nccl" if gpus >= placement.ranks_per_node else "gloo"
    return Device(placement.gpu_of(cell, rank, gpus), backend)
