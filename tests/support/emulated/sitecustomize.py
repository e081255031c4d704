"""With this folder on PYTHONPATH, every process has emulated GPUs, and what real ones refuse."""

import ctypes

from unscathed.probe import _after_import
from unscathed.probe._emulated.install import install


def _refuse_what_gpus_refuse(torch):
    dist, barrier = torch.distributed, torch.distributed.barrier
    coalesced = dist.ProcessGroup.allreduce_coalesced

    def barrier_on_a_known_gpu(*arguments, device_ids=None, **options):
        assert device_ids or dist.get_backend() != "nccl", "NCCL would guess the GPU"
        return barrier(*arguments, **options)

    def coalesced_on_nccl(group, tensors, *options):
        assert dist.get_backend(group) == "nccl" or not tensors[0].is_cuda, "gloo refuses that"
        return coalesced(group, tensors, *options)

    dist.barrier, dist.ProcessGroup.allreduce_coalesced = barrier_on_a_known_gpu, coalesced_on_nccl


class _WithADriver(ctypes.CDLL):
    def __init__(self, name, *arguments, **options):
        super().__init__(None if name == "libcuda.so.1" else name, *arguments, **options)


ctypes.CDLL = _WithADriver
install()
_after_import.patch({"torch": _refuse_what_gpus_refuse})
