"""Summing DDP's gradients in the order of the ranks, so that a resume can be equal in bits.

An all-reduce adds an element's three or more terms in an order that depends on its place in the
bucket, and DDP lays its buckets out anew after each process's first step.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from unscathed.probe._attached import process

_attached: weakref.WeakSet[Any] = weakref.WeakSet()


class _Thread(threading.local):
    in_hook = False


_thread = _Thread()


def install() -> None:
    """A job's own hook, such as one that compresses, gets the same order."""
    parallel: Any = torch.nn.parallel.DistributedDataParallel
    if not dist.is_available():
        return
    register, all_reduce = parallel.register_comm_hook, dist.all_reduce

    @functools.wraps(register)
    def register_ordered(module: Any, state: object, hook: Callable[..., Any]) -> None:
        register(module, state, _ordered(hook, all_reduce) if _needs_order(module) else hook)
        _attached.add(module)

    parallel.register_comm_hook = register_ordered


def attach(module: Any) -> None:
    """Call before each of its forward passes."""
    if module in _attached or not process.current or not _needs_order(module):
        return
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    try:
        module.register_comm_hook(module.process_group, allreduce_hook)
    except RuntimeError:
        # It has a hook already, in C++.
        _attached.add(module)
        process.current.record("sums", ordered=False)


def _needs_order(module: Any) -> bool:
    current = process.current
    return bool(current and not current.config.heals_live and module.process_group.size() > 2)


def _ordered(hook: Callable[..., Any], all_reduce: Callable[..., Any]) -> Callable[..., Any]:
    def ordered_all_reduce(
        tensor: Any, op: Any = dist.ReduceOp.SUM, group: Any = None, async_op: bool = False
    ) -> Any:
        if not _thread.in_hook or op != dist.ReduceOp.SUM or tensor.layout != torch.strided:
            return all_reduce(tensor, op, group, async_op)
        work = _OrderedSum(tensor, group)
        if not async_op:
            work.wait()
        return work if async_op else None

    @functools.wraps(hook)
    def ordered_hook(state: object, bucket: Any) -> Any:
        # Only meanwhile, since torch's compiler knows that function by its identity.
        _thread.in_hook, dist.all_reduce = True, ordered_all_reduce
        try:
            return hook(state, bucket)
        finally:
            _thread.in_hook, dist.all_reduce = False, all_reduce

    # DDP asks for its name, which a functools.partial lacks.
    ordered_hook.__name__ = getattr(hook, "__name__", "hook")
    if process.current:
        process.current.record("sums", ordered=True)
    return ordered_hook


class _OrderedSum:
    """What a hook uses of an all-reduce's `Work`."""

    def __init__(self, tensor: Any, group: Any) -> None:
        terms = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]

        def add_up(gathered: Any) -> list[Any]:
            gathered.wait()
            return [tensor.copy_(functools.reduce(torch.add, terms))]

        self._future = dist.all_gather(terms, tensor, group, True).get_future().then(add_up)

    def get_future(self) -> Any:
        return self._future

    def wait(self) -> bool:
        self._future.wait()
        return True
