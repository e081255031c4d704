"""Stand-ins for the C++ under `torch.cuda` and `torch.accelerator`.

Their Python stays as it is, and with it such habits as seeding only at the first use of a GPU.
"""

import collections
import types
from typing import Any

import torch

from unscathed.probe._emulated import gpus
from unscathed.probe._emulated.limits import refuse
from unscathed.probe._emulated.patching import nothing, replace, returning
from unscathed.probe._emulated.streams import Event, Stream

_MEMORY = 80 << 30
_PROPERTIES = types.SimpleNamespace(
    name="Emulated GPU",
    major=8,
    minor=0,
    total_memory=_MEMORY,
    multi_processor_count=1,
    max_threads_per_multi_processor=2048,
    warp_size=32,
    is_integrated=0,
    uuid="emulated",
)
_SUCCESS = returning(0)
_CUDART = types.SimpleNamespace(
    cudaMemGetInfo=returning((_MEMORY, _MEMORY)),
    cudaHostRegister=_SUCCESS,
    cudaHostUnregister=_SUCCESS,
    cudaProfilerStart=_SUCCESS,
    cudaProfilerStop=_SUCCESS,
    cudaError=types.SimpleNamespace(success=0),
)
_WITHOUT_EFFECT = (
    *("_cuda_init", "_cuda_synchronize", "_cuda_setStream", "_cuda_sleep", "_cuda_ipc_collect"),
    *("_cuda_emptyCache", "_cuda_resetPeakMemoryStats", "_cuda_resetAccumulatedMemoryStats"),
    *("_cuda_setMemoryFraction", "_cuda_set_sync_debug_mode", "_cuda_clearCublasWorkspaces"),
    *("_host_emptyCache", "_accelerator_synchronizeDevice", "_accelerator_setStream"),
    *(
        "_accelerator_emptyCache",
        "_accelerator_resetPeakStats",
        "_accelerator_setAllocatorSettings",
    ),
)


def install() -> None:
    replace(torch._C, **dict.fromkeys(_WITHOUT_EFFECT, nothing))
    _install_devices()
    _install_streams()
    replace(torch.cuda, torch.cuda.memory, memory_stats=_no_memory_in_use)
    replace(torch.cuda, torch.cuda.memory, memory_summary=returning(""))
    replace(torch._C, _cuda_memoryStats=returning({}))
    replace(torch._C, _scatter=_scatter, _gather=_gather)
    # A job may allow only the attention kernels of a GPU. The plain one must stay.
    replace(torch._C, _set_sdp_use_math=nothing)
    replace(torch.version, cuda=torch.version.cuda or "13.0")
    replace(torch._C, _accelerator_getMemoryInfo=returning((_MEMORY, _MEMORY)))
    replace(torch._C, _accelerator_isAllocatorInitialized=returning(False))
    replace(torch.cuda, _cudart=_CUDART, device_memory_used=returning(0))
    replace(torch.cuda.nvtx, range_push=nothing, range_pop=nothing, mark=nothing)
    replace(torch.cuda.CUDAGraph, __new__=_refuse_graph)


def _install_devices() -> None:
    cuda = torch.device("cuda")
    replace(
        torch._C,
        _cuda_getDeviceCount=gpus.count,
        _cuda_getDevice=gpus.current,
        _cuda_setDevice=gpus.switch_to,
        _cuda_getArchFlags=returning(None),
        _accelerator_getAccelerator=returning(cuda),
        _accelerator_getDeviceIndex=gpus.current,
        _accelerator_setDeviceIndex=gpus.switch_to,
        _accelerator_exchangeDevice=gpus.switch_to,
        _accelerator_maybeExchangeDevice=gpus.switch_to,
        _get_accelerator=returning(cuda),
    )
    replace(torch.cuda, torch.cuda.random, device_count=gpus.count)
    replace(
        torch.cuda,
        _exchange_device=gpus.switch_to,
        _maybe_exchange_device=gpus.switch_to,
        _get_device_properties=returning(_PROPERTIES),
    )


def _install_streams() -> None:
    replace(torch.cuda, torch.cuda.streams, Stream=Stream, ExternalStream=Stream, Event=Event)
    streams = collections.defaultdict[int, Stream](Stream)

    def of_this_gpu(device: Any = None) -> Stream:
        return streams[gpus.current()]

    replace(torch.cuda, current_stream=of_this_gpu, default_stream=of_this_gpu)
    replace(torch._C, _accelerator_getStream=of_this_gpu, _cuda_getCurrentRawStream=returning(0))
    replace(torch.cuda.graphs, _cuda_isCurrentStreamCapturing=returning(False))
    replace(torch, Stream=_generic(torch.Stream, Stream), Event=_generic(torch.Event, Event))


def _generic(original: type, emulated: type) -> type:
    """`torch.Stream` and `torch.Event` serve any device, and are the base of other devices' own."""

    class Either(type):
        def __call__(cls, *arguments: Any, **options: Any) -> Any:
            is_a_subclass = cls is not generic
            return (super().__call__ if is_a_subclass else emulated)(*arguments, **options)

        def __instancecheck__(cls, thing: object) -> bool:
            return isinstance(thing, original | emulated)

    generic = Either(original.__name__, (original,), {"__module__": "torch"})
    return generic


def _scatter(tensor: Any, devices: list[int], sizes: Any, dim: int, streams: Any) -> list[Any]:
    """For `DataParallel`."""
    chunks = tensor.split(sizes, dim) if sizes else tensor.chunk(len(devices), dim)
    return [chunk.cuda(device) for chunk, device in zip(chunks, devices, strict=False)]


def _gather(tensors: list[Any], dim: int, place: int) -> torch.Tensor:
    return torch.cat([tensor.to(gpus.name_of(place)) for tensor in tensors], dim)


def _no_memory_in_use(device: Any = None) -> dict[str, int]:
    return collections.defaultdict(int)


def _refuse_graph(*arguments: Any, **options: Any) -> None:
    refuse("CUDA graphs")
