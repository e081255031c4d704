"""Points Megatron's CUDA calls at the CPU, for the whole process. A GPU run never loads this."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import torch
from megatron.core.tensor_parallel import random as megatron_random
from megatron.core.transformer.moe import token_dispatcher

_HOST = torch.device("cpu")


class _Finished:
    """A stream or an event. Work on the CPU is done by the time anyone could wait for it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def wait_stream(self, stream: object) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def record_event(self) -> "_Finished":
        return self


def _allocating_on_host(factory: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(factory)
    def allocate(*args: Any, pin_memory: bool = False, **kwargs: Any) -> torch.Tensor:
        if "device" in kwargs and str(kwargs["device"]).startswith("cuda"):
            kwargs["device"] = _HOST
        return factory(*args, **kwargs)

    return allocate


def _type_named_as_cuda(original: Callable[..., Any]) -> Callable[..., Any]:
    # The optimizers choose a path by comparing with names such as "torch.cuda.FloatTensor".
    def tensor_type(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        answer = original(tensor, *args, **kwargs)
        return answer.replace("torch.", "torch.cuda.") if isinstance(answer, str) else answer

    return tensor_type


def _split_sizes_on_host(value: Any, as_numpy: bool = False, **ignored: Any) -> Any:
    # The original converts CUDA tensors only, and all_to_all needs plain sizes.
    return value.numpy() if as_numpy and torch.is_tensor(value) else value


def install() -> None:
    replacements: list[tuple[object, str, object]] = [
        (torch.cuda, "current_device", lambda: _HOST),
        (torch.cuda, "synchronize", _Finished().synchronize),
        (torch.cuda, "Stream", _Finished),
        (torch.cuda, "current_stream", _Finished),
        (torch.Tensor, "cuda", lambda tensor, *args, **kwargs: tensor),
        (torch.Tensor, "type", _type_named_as_cuda(torch.Tensor.type)),
        (token_dispatcher, "maybe_move_tensor_to_cpu", _split_sizes_on_host),
        # Megatron's tracker of named random streams swaps states of the CPU's generator.
        (torch.cuda, "manual_seed", torch.default_generator.manual_seed),
        (torch.cuda, "get_rng_state", lambda *args, **kwargs: torch.get_rng_state()),
        (megatron_random, "_get_cuda_rng_state", lambda *args, **kwargs: torch.get_rng_state()),
        (megatron_random, "_set_cuda_rng_state", lambda state, **_: torch.set_rng_state(state)),
    ]
    for name in ("zeros", "ones", "tensor"):
        replacements.append((torch, name, _allocating_on_host(getattr(torch, name))))
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)
    # The tracker would warn that the CPU's generator moved, which here is the point.
    logging.getLogger(megatron_random.__name__).setLevel(logging.ERROR)
