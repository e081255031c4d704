"""Which parts of the state a tracked object holds.

Live attributes are read where possible: a state dict can be right while the object is wrong.
"""

import random
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple


class Reading(NamedTuple):
    part: str
    values: dict[str, Any]
    per_rank: bool = False


def read(name: str, source: Any) -> Iterator[Reading]:
    torch = sys.modules.get("torch")
    if torch and isinstance(source, torch.nn.Module):
        yield Reading("weights", {f"{name}.{key}": p for key, p in source.named_parameters()})
        # Each replica keeps its own batch statistics.
        buffers = {f"{name}.{key}": buffer for key, buffer in source.named_buffers()}
        yield Reading("buffers", buffers, per_rank=True)
    elif torch and isinstance(source, torch.optim.Optimizer):
        yield from _read_optimizer(name, source)
    elif torch and isinstance(source, torch.optim.lr_scheduler.LRScheduler):
        yield Reading("scheduler", {name: _without_functions(source.state_dict())})
    elif torch and isinstance(source, torch.Generator):
        yield Reading("rng", {name: source.get_state()}, per_rank=True)
    elif source is random or isinstance(source, random.Random):
        yield Reading("rng", {name: source.getstate()}, per_rank=True)
    elif hasattr(source, "bit_generator"):
        yield Reading("rng", {name: source.bit_generator.state}, per_rank=True)
    else:
        yield Reading("other", {name: source}, per_rank=True)


def gradients(name: str, source: Any) -> dict[str, Any]:
    torch = sys.modules.get("torch")
    if not (torch and isinstance(source, torch.nn.Module)):
        return {}
    return {f"{name}.{key}": p.grad for key, p in source.named_parameters() if p.grad is not None}


def _read_optimizer(name: str, optimizer: Any) -> Iterator[Reading]:
    rates, state = {}, {}
    for index, group in enumerate(optimizer.param_groups):
        prefix = f"{name}.group{index}"
        rates[prefix] = group.get("lr")
        state[prefix] = {key: group[key] for key in group if key not in ("params", "lr")}
        for position, parameter in enumerate(group["params"]):
            # get(), because looking up a missing key would add it.
            state[f"{prefix}.param{position}"] = optimizer.state.get(parameter, {})
    yield Reading("optimizer", _without_functions(state))
    yield Reading("lr", rates)


def _without_functions(state: dict[Any, Any]) -> dict[Any, Any]:
    return {
        key: _without_functions(value) if isinstance(value, dict) else value
        for key, value in state.items()
        if not callable(value)
    }
