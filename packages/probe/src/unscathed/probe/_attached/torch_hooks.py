"""Seeing a job's steps: its outermost forward calls, and its optimizers' updates.

Torch's own hooks are not used. The global ones get no keyword arguments, and those on a module
would be saved and copied with it.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from unscathed.core.marks import HAS_OPTIMIZER, mark
from unscathed.probe._attached import ordered_sums, process
from unscathed.probe._attached.steps import Observer

_observers: dict[process.AttachedProcess, Observer] = {}
_wrappers: list[Any] = []
_CAPTURED = "its optimizer steps inside a CUDA graph, whose replays cannot be seen. Step outside it"


class _Thread(threading.local):
    in_forward = False
    in_update = False
    sees_inner_calls = False


_thread = _Thread()


def install() -> None:
    call, profile = torch.nn.Module.__call__, torch.optim.Optimizer.profile_hook_step

    @functools.wraps(call)
    def observed_call(module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling() or not process.current:
            return call(module, *arguments, **keywords)
        if _thread.in_forward:
            output = call(module, *arguments, **keywords)
            return _uncompiled(_inner_call_ends)(output) if _thread.sees_inner_calls else output
        # DDP sends rank 0's buffers around before it calls the model.
        if isinstance(module, torch.nn.parallel.DistributedDataParallel):
            _uncompiled(ordered_sums.attach)(module)
            return call(module, *arguments, **keywords)
        _uncompiled(_forward_starts)(module, arguments, keywords)
        _thread.in_forward = True
        try:
            output = call(module, *arguments, **keywords)
        finally:
            _thread.in_forward = False
        return _uncompiled(_forward_ends)(output)

    _wrappers.append(observed_call)
    ordered_sums.install()
    _see_heals()
    torch.nn.Module.__call__ = observed_call  # type: ignore[method-assign]
    torch.optim.Optimizer.profile_hook_step = staticmethod(  # type: ignore[assignment]
        lambda step: _observed_step(profile(step))
    )


def _see_heals() -> None:
    """A replica heals by loading its model's state, which a live one has read for it."""
    module: Any = torch.nn.Module
    load, read = module.load_state_dict, torch.optim.Optimizer.state_dict

    @functools.wraps(load)
    def load_and_tell(*arguments: Any, **keywords: Any) -> Any:
        loaded = load(*arguments, **keywords)
        if process.current and process.current.config.heals_live:
            process.current.striker.reach("heal_receive")
        return loaded

    @functools.wraps(read)
    def tell_and_read(*arguments: Any, **keywords: Any) -> Any:
        if process.current and process.current.config.heals_live:
            process.current.striker.state_is_read()
        return read(*arguments, **keywords)

    module.load_state_dict = load_and_tell
    torch.optim.Optimizer.state_dict = tell_and_read  # type: ignore[method-assign]


def hide_from_compiler(eval_frame: Any) -> None:
    """Else all modules that are compiled one by one would share our wrapper's limit of versions."""
    for wrapper in _wrappers:
        eval_frame.skip_code(wrapper.__code__)


def _observed_step(step: Callable[..., Any]) -> Callable[..., Any]:
    """Called when the job makes its first optimizer of a class."""
    if process.current:
        mark(process.current.config.shared, HAS_OPTIMIZER)
    starts, ends = (torch.compiler.disable(f) for f in (_update_starts, _update_ends))

    @functools.wraps(step)
    def observed_step(optimizer: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if not starts(optimizer, any(map(callable, [*arguments, *keywords.values()]))):
            return step(optimizer, *arguments, **keywords)
        try:
            result = step(optimizer, *arguments, **keywords)
        finally:
            _thread.in_update = False
        ends()
        return result

    return observed_step


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Asking for this imports torch's compiler, so that waits until the job has done so."""
    return _disabled(function) if "_dynamo" in vars(torch) else function


_disabled: Callable[..., Callable[..., Any]] = functools.cache(torch.compiler.disable)


def _observer() -> Observer | None:
    if (current := process.current) and current not in _observers:
        _observers[current] = Observer(current)
        variable: Any = torch.autograd.Variable
        if not isinstance(variable._execution_engine, _ObservedEngine):
            variable._execution_engine = _ObservedEngine(variable._execution_engine)
    return _observers[current] if current else None


class _ObservedEngine:
    """Stands for autograd's engine, which Megatron calls without `torch.autograd.backward`.

    Before a backward pass is the point before the all-reduce, since DDP reduces inside that pass.
    """

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, *arguments: Any, **keywords: Any) -> Any:
        # Not for `torch.autograd.grad`, which is part of a forward pass.
        if not keywords.get("accumulate_grad") or not (current := process.current):
            return self._engine.run_backward(*arguments, **keywords)
        _uncompiled(_backward_starts)(current, arguments[0] if arguments else keywords["tensors"])
        result = self._engine.run_backward(*arguments, **keywords)
        _uncompiled(current.striker.reach)("backward")
        return result


def _backward_starts(current: process.AttachedProcess, roots: Any) -> None:
    if (observer := _observers.get(current)) and not _is_capturing():
        observer.backward_starts(roots)
    current.striker.reach("before_allreduce")


def _forward_starts(module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    # Evaluation may be skipped or repeated after a resume, and is no part of a step.
    if not torch.is_grad_enabled() or torch._C._is_tracing() or _is_capturing():
        return
    # Nor is a call that activation checkpointing makes again during the backward pass.
    if torch._C._current_graph_task_id() == -1 and (observer := _observer()):
        observer.forward(module, arguments, keywords)
        _thread.sees_inner_calls = observer.facts is not None


def _is_capturing() -> bool:
    """While a CUDA graph is captured no kernel runs, and a reading would break the capture."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _inner_call_ends(output: Any) -> Any:
    if process.current and (observer := _observers.get(process.current)) and observer.facts:
        observer.facts.see_output(output)
    return output


def _forward_ends(output: Any) -> Any:
    if process.current and (observer := _observers.get(process.current)):
        observer.forward_ends()
    return process.current.striker.change_output(output) if process.current else output


def _update_starts(optimizer: Any, has_closure: bool) -> bool:
    """Whether this is an update of its own, and not a call within one."""
    if not (observer := _observer()):
        return False
    if _is_capturing():
        observer.lose_sight(_CAPTURED)
        return False
    if _thread.in_update:
        observer.inner_update(optimizer)
        return False
    _thread.in_update = observer.before_update(optimizer, has_closure)
    return _thread.in_update


def _update_ends() -> None:
    if observer := _observer():
        observer.after_update()
