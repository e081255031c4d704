"""Learning when a backward pass begins and ends, without changing its graph."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import torch

_DEEPEST = 4


def tensors_in(value: Any, depth: int = 0) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth < _DEEPEST:
        if isinstance(value, Mapping):
            value = list(value.values())
        elif is_dataclass(value):
            value = list(getattr(value, "__dict__", {}).values())
        for item in value if isinstance(value, list | tuple) else ():
            yield from tensors_in(item, depth + 1)


def backward_pass() -> int | None:
    """The number of the backward pass that this thread is working on, if any."""
    number: int = torch._C._current_graph_task_id()
    return number if number >= 0 else None


def on_gradient(output: Any, hook: Callable[[Any], None]) -> None:
    for tensor in tensors_in(output):
        # A view that is changed in place loses its hooks, and a leaf would keep them for good.
        for holder in (tensor, tensor._base):
            if holder is not None and holder.grad_fn is not None:
                holder.register_hook(hook)


def around_final_callbacks(before: Callable[[], None], after: Callable[[], None]) -> None:
    """Run two functions around autograd's final callbacks, in which DDP and FSDP wait.

    Call this early in a backward pass.
    """
    queue = torch.autograd.Variable._execution_engine.queue_callback

    def first() -> None:
        before()
        queue(after)

    queue(first)
