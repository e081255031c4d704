"""Reading and writing, in place, the objects of torch's that hold a job's state."""

import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from unscathed.probe._attached.discovery import Found
from unscathed.probe._attached.readings import address_of, local
from unscathed.probe._attached.snapshots import outermost_modules, parameters_of

Access = tuple[str, str, Callable[[], Any], Callable[[Any], Any]]
"""A name, a part of the state, and functions that read and write it."""


def stateful(found: Found) -> Iterator[Access]:
    for name, module in outermost_modules(found):
        yield name, "weights", *_of_module(module)
    for name, scheduler in found.schedulers.items():
        yield name, "scheduler", *_of_scheduler(scheduler)
    # A library may wrap an optimizer in another that shows the same state.
    for name, optimizer in {
        id(o.state): (n, o) for n, o in reversed(found.optimizers.items())
    }.values():
        yield name, "optimizer", *_of_optimizer(optimizer)
    for name, scaler in found.scalers.items():
        if hasattr(scaler, "load_state_dict"):
            yield name, "scaler", scaler.state_dict, scaler.load_state_dict
    generators = {"torch's generator": torch.default_generator, "Python's generator": random}
    if "numpy.random" in sys.modules:
        generators["NumPy's generator"] = sys.modules["numpy.random"]
    for name, generator in (found.generators | generators).items():
        if name in generators or generator is not torch.default_generator:
            yield name, "rng", *_of_generator(generator)
    if torch.cuda.is_initialized():
        yield "torch's CUDA generator", "rng", torch.cuda.get_rng_state, torch.cuda.set_rng_state


def _of_module(module: torch.nn.Module) -> tuple[Any, Any]:
    def tensors() -> dict[str, Any]:
        named = (*module.named_parameters(), *module.named_buffers())
        return {name: local(tensor) for name, tensor in named if address_of(tensor)}

    def write(right: dict[str, Any]) -> None:
        for name, tensor in tensors().items():
            if name in right and right[name].shape == tensor.shape:
                tensor.detach().copy_(right[name])

    return lambda: {name: _copy(tensor) for name, tensor in tensors().items()}, write


def _of_scheduler(scheduler: Any) -> tuple[Any, Any]:
    """With the rates that it has set."""
    groups = getattr(vars(scheduler).get("optimizer"), "param_groups", [])

    def read() -> dict[str, Any]:
        fields = {key: value for key, value in vars(scheduler).items() if _is_plain(value)}
        return fields | {"lr": [group["lr"] for group in groups]}

    def write(right: dict[str, Any]) -> None:
        for group, rate in zip(groups, right.pop("lr"), strict=True):
            group["lr"] = rate
        vars(scheduler).update(right)

    return read, write


def _of_optimizer(optimizer: Any) -> tuple[Any, Any]:
    def read() -> dict[str, Any]:
        kept = (optimizer.state.get(parameter) for parameter in parameters_of(optimizer))
        state = {at: {k: _copy(x) for k, x in own.items()} for at, own in enumerate(kept) if own}
        groups = [{k: x for k, x in g.items() if _is_plain(x)} for g in optimizer.param_groups]
        return {"state": state, "param_groups": groups}

    def write(right: dict[str, Any]) -> None:
        for at, parameter in enumerate(parameters_of(optimizer)):
            own = right["state"].get(at, {})
            optimizer.state[parameter] = {key: _like(parameter, x) for key, x in own.items()}
        for group, settings in zip(optimizer.param_groups, right["param_groups"], strict=True):
            group.update(settings)

    return read, write


def _of_generator(generator: Any) -> tuple[Any, Any]:
    if hasattr(generator, "getstate"):
        return generator.getstate, generator.setstate
    if hasattr(generator, "get_state"):
        return generator.get_state, generator.set_state
    bits = generator.bit_generator
    return lambda: bits.state, lambda right: setattr(bits, "state", right)


def _copy(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    shard = local(value).detach()
    return torch.empty(shard.shape, dtype=shard.dtype, device="cpu").copy_(shard)


def _like(parameter: Any, value: Any) -> Any:
    """A moment goes where its parameter is, and is sharded as that is."""
    if not isinstance(value, torch.Tensor) or not value.dim():
        return value
    if value.shape != local(parameter).shape:
        return local(parameter).new_empty(value.shape, dtype=value.dtype).copy_(value)
    moment = torch.zeros_like(parameter, dtype=value.dtype, requires_grad=False)
    local(moment).copy_(value)
    return moment


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)
