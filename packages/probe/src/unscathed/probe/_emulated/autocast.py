"""Autocast on a GPU, as autocast on the CPU, which is where the kernels run."""

from typing import Any

import torch

from unscathed.probe._emulated.patching import Function, wrap

# On a GPU these are done in fp32. On the CPU they would not be, and a sum could overflow.
_IN_FP32 = {
    *("softmax", "log_softmax", "softmin", "softplus", "layer_norm", "group_norm", "normalize"),
    *("sum", "prod", "cumsum", "cumprod", "norm", "dist", "cosine_similarity", "logsumexp"),
    *("exp", "expm1", "log", "log2", "log10", "log1p", "pow", "__pow__", "rsqrt", "reciprocal"),
}
_HALVES = (torch.float16, torch.bfloat16)


def install() -> None:
    wrap(torch, "set_autocast_enabled", _on_the_cpu_too)
    wrap(torch, "set_autocast_dtype", _on_the_cpu_too)
    wrap(torch._VF, "lstm", _without_onednn)


def widened(name: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments as a GPU's autocast would hand them to that function."""
    if name not in _IN_FP32 or not torch.is_autocast_enabled("cuda"):
        return arguments
    return tuple(x.float() if getattr(x, "dtype", None) in _HALVES else x for x in arguments)


def _on_the_cpu_too(set_for: Function, *arguments: Any) -> None:
    set_for(*arguments)
    # The older form of the call names no device, and means CUDA.
    if len(arguments) == 1 or arguments[0] == "cuda":
        set_for("cpu", arguments[-1])


def _without_onednn(lstm: Function, *arguments: Any) -> Any:
    """On most processors it has no LSTM in fp16."""
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        return lstm(*arguments)
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)
