"""What `Profiler.attach` does to a model and its optimizer."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from unscathed.core.errors import UsageError
from unscathed.profiler.failures import never_raises
from unscathed.profiler.hooks import backward
from unscathed.profiler.hooks.megatron import MegatronHooks
from unscathed.profiler.protocol import Recording
from unscathed.profiler.stages import ATTENTION, BACKWARD, FORWARD, MOE, OPTIMIZER

_LAYERS = {"attention": ATTENTION, "moelayer": MOE, "moeblock": MOE, "moe": MOE}


def attach(profiler: Recording, model: Any, optimizer: Any, layers: bool) -> None:
    chunks = list(model) if isinstance(model, list | tuple) else [model]
    for chunk in chunks:
        if not isinstance(chunk, torch.nn.Module):
            raise UsageError(f"attach() takes a torch module, not a {type(chunk).__name__}.")
    hooks = _TorchHooks(profiler)
    for chunk in chunks if layers else ():
        for stage, layer in _layers_of(chunk):
            hooks.time_forward(layer, stage)
    if all(hasattr(getattr(chunk, "config", None), "timers") for chunk in chunks):
        megatron = MegatronHooks(profiler, optimizer)
        for chunk in chunks:
            megatron.take_over(chunk.config)
            hooks.before_forward(chunk, megatron.before_forward)
        return
    for chunk in chunks:
        hooks.time_model(chunk)
    if optimizer is not None:
        hooks.time_optimizer(optimizer)


def _layers_of(module: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    for child in module.children():
        name = type(child).__name__.lower()
        if stage := next((stage for end, stage in _LAYERS.items() if name.endswith(end)), None):
            yield stage, child
        else:
            yield from _layers_of(child)


class _Hook:
    """A torch hook that does nothing in a copy or a pickle of its model."""

    def __init__(self, hook: Callable[..., None]) -> None:
        self._hook = hook

    def __call__(self, *args: Any) -> None:
        # A hook that torch.compile traces would break its graph, which can change the result.
        if not torch.compiler.is_compiling():
            self._hook(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        # It takes any arguments and returns None, and loads where unscathed is not installed.
        return getattr, (contextlib.nullcontext(), "__exit__")


class _TorchHooks:
    def __init__(self, profiler: Recording) -> None:
        self.failures = profiler.failures
        self._profiler = profiler
        self._last_backward: int | None = None

    def before_forward(self, module: torch.nn.Module, hook: Callable[..., None]) -> None:
        handle = module.register_forward_pre_hook(_Hook(hook), with_kwargs=True)
        self._profiler.at_close(handle.remove)

    def time_forward(self, module: torch.nn.Module, stage: str) -> None:
        timer = self._profiler.stage
        self.before_forward(module, lambda *_: timer(stage).__enter__())
        stop = _Hook(lambda *_: timer(stage).__exit__(None, None, None))
        self._profiler.at_close(module.register_forward_hook(stop, always_call=True).remove)

    def time_model(self, model: torch.nn.Module) -> None:
        self.time_forward(model, FORWARD)
        handle = model.register_forward_hook(_Hook(self._after_forward), with_kwargs=True)
        self._profiler.at_close(handle.remove)

    def time_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        start = _Hook(lambda *_: self._profiler.stage(OPTIMIZER).__enter__())
        self._profiler.at_close(optimizer.register_step_pre_hook(start).remove)
        self._profiler.at_close(optimizer.register_step_post_hook(_Hook(self._updated)).remove)
        self._profiler.count_step()

    @never_raises
    def _after_forward(self, model: Any, args: Any, kwargs: Any, output: Any) -> None:
        if self._profiler.is_on_its_thread():
            for batch in backward.tensors_in([kwargs.get("input_ids"), *args, *kwargs.values()]):
                rows, length, *_ = *batch.shape, 1, 1
                self._profiler.guess_work([length], rows)
                break
            backward.on_gradient(output, self._on_backward)

    @never_raises
    def _on_backward(self, gradient: Any) -> None:
        if backward.backward_pass() != self._last_backward:
            self._last_backward = backward.backward_pass()
            timer = self._profiler.timer(BACKWARD)
            timer.__enter__()
            backward.around_final_callbacks(lambda: None, lambda: timer.__exit__(None, None, None))

    @never_raises
    def _updated(self, *_: Any) -> None:
        self._profiler.stage(OPTIMIZER).__exit__(None, None, None)
        self._profiler.count_step()
