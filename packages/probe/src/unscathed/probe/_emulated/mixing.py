"""Refusing, as CUDA does, a call whose tensors are on different devices.

A resume that leaves some state on the host crashes on a GPU, so it must not pass here.
"""

import functools
from typing import Any

import torch

from unscathed.probe._emulated.gpus import name_of
from unscathed.probe._emulated.placement import UNDECIDED, place_of_storage, storage_of, tensors_in

# Those that models, optimizers and moving averages use. Many others do take tensors of the host.
_STRICT = {
    *("add", "sub", "mul", "div", "truediv", "lerp", "addcmul", "addcdiv", "maximum", "minimum"),
    *("radd", "rsub", "rmul", "iadd", "isub", "imul", "itruediv", "cat", "stack", "equal"),
    *("linear", "matmul", "mm", "bmm", "addmm", "conv1d", "conv2d", "conv3d", "embedding"),
    *("batch_norm", "layer_norm", "cross_entropy", "mse_loss", "fused_adam", "fused_adamw"),
}
_NEED_THE_HOST = ("numpy", "__array__")


def refuse_mixed_devices(name: str, arguments: tuple[Any, ...]) -> None:
    if name in _NEED_THE_HOST and arguments[0].is_cuda:
        raise TypeError(
            f"can't convert {arguments[0].device} device type tensor to numpy. Use Tensor.cpu() "
            "to copy the tensor to host memory first."
        )
    # Autograd makes gradients of its own, whose place is not always known.
    if not _is_strict(name) or torch._C._is_tracing() or torch._C._current_graph_task_id() != -1:
        return
    lists = [argument for argument in arguments if isinstance(argument, list | tuple)]
    # A call on lists works on their first items together, then on their second, and so on.
    for operands in zip(*lists, strict=False) if "_foreach_" in name else [arguments]:
        if len(places := _places_of(operands)) > 1:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{name_of(max(places))} and {name_of(min(places))}!"
            )


@functools.cache
def _is_strict(name: str) -> bool:
    return name.removeprefix("_foreach").strip("_") in _STRICT


def _places_of(operands: tuple[Any, ...]) -> set[int]:
    """A single number may be anywhere, and an empty tensor holds none."""
    with torch._C.DisableTorchFunction():
        storages = [storage_of(t) for t in tensors_in(operands) if t.dim() and t.numel()]
    return {place_of_storage(s) for s in storages if s is not None} - {UNDECIDED}
