"""What cannot be emulated. A job that needs it gets no verdict, and is told how to avoid it."""

import re
import traceback
from collections.abc import Callable
from typing import NoReturn

# By the name of a module, which may be missing or may fail for want of a driver.
_LIBRARIES = {
    r"transformer_engine\w*": "Transformer Engine",
    r"apex|amp_C|fused_\w+_cuda|scaled_\w+_cuda": "Apex",
    r"flash_attn\w*": "FlashAttention",
    r"triton": "Triton",
    r"bitsandbytes": "bitsandbytes",
    r"deepspeed\.ops\.op_builder": "DeepSpeed's compiled kernels",
    r"cupy|pynvml|cuda|nvidia|deep_ep|xformers|mamba_ssm": "a library that calls CUDA by itself",
}
# By the text of an error.
_MESSAGES = {
    r"(?i:transformer[ _-]?engine)|\bTE\b|TESpecProvider|'TE[A-Z]\w+'": "Transformer Engine",
    r"(?i)\bapex\b|fused_weight_gradient": "Apex",
    r"(?i)flash[ _]?att": "FlashAttention",
    r"libcuda|(NVIDIA|CUDA) driver|NVML|CUDA error|nvcc": "a library that calls CUDA by itself",
    r"'torch._C' has no attribute|'(CUDA|CPU)' backend|support for cuda|compiled with CUDA": (
        "this part of torch.cuda"
    ),
    r"(?i)gloo does not|with gloo|gloo.* unsupported": "this collective of NCCL's",
}
_WAYS_AROUND = {
    "Transformer Engine": "Give Megatron --transformer-impl local, and no FP8",
    "Apex": (
        "Give Megatron --no-gradient-accumulation-fusion --no-masked-softmax-fusion "
        "--no-persist-layer-norm --no-rope-fusion"
    ),
    "FlashAttention": 'Give Transformers attn_implementation="sdpa"',
    "DeepSpeed's compiled kernels": 'Set "torch_adam": true among the optimizer\'s params',
    "CUDA graphs": "Give torchtitan --training.disable_cuda_graphs",
}

on_refusal: list[Callable[[str], None]] = []
"""These are told at once, since a job may catch the error and go on in another way."""


class NotEmulatedError(NotImplementedError):
    pass


def refuse(what: str) -> NoReturn:
    for tell in on_refusal:
        tell(_in_words(what))
    raise NotEmulatedError(_in_words(what))


def limit_behind(error: BaseException | None) -> str | None:
    """What the job lacked, if it died of `error` only because its GPUs are emulated."""
    if error is None:
        return None
    if isinstance(error, NotEmulatedError):
        return str(error)
    frames = traceback.walk_tb(error.__traceback__)
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in frames]
    modules += [str(error.name)] if isinstance(error, ImportError) else []
    for pattern, what in _LIBRARIES.items():
        if any(re.match(rf"({pattern})(\.|$)", module) for module in modules):
            return _in_words(what)
    for pattern, what in _MESSAGES.items():
        if re.search(pattern, str(error)):
            return _in_words(what)
    return limit_behind(error.__cause__)


def _in_words(what: str) -> str:
    return ". ".join(filter(None, [f"{what} cannot be emulated", _WAYS_AROUND.get(what)]))
