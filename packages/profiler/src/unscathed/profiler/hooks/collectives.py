"""Timing every collective, wherever it is called from, so that waiting is not taken for work.

The methods of torch's classes are wrapped and not its functions, which libraries bind at import.
"""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.nn.parallel import DistributedDataParallel

from unscathed.profiler.failures import never_raises
from unscathed.profiler.hooks.backward import around_final_callbacks, backward_pass, on_gradient
from unscathed.profiler.protocol import NO_TIMER, Recording, Timer
from unscathed.profiler.stages import GROUP_PREFIX, WAITING

_COLLECTIVES = (
    *("allreduce", "allgather", "_allgather_base", "all_gather", "reduce", "_reduce_scatter_base"),
    *("alltoall", "all_to_all", "broadcast", "gather", "scatter", "barrier", "_end_coalescing"),
)
_POINT_TO_POINT = ("send", "recv")
_UNWAITED_HELD = 4096


def watch(profiler: Recording) -> None:
    watcher = _Watcher(profiler)
    for name in list(vars(dist.ProcessGroup)):
        if name.startswith((*_COLLECTIVES, *_POINT_TO_POINT)):
            _wrap(profiler, dist.ProcessGroup, name, watcher.launching)
    _wrap(profiler, dist.Work, "wait", watcher.waiting)
    # DTensor's collectives are launched from C++, and awaited through these.
    for name in ("wait", "trigger_wait"):
        _wrap(profiler, AsyncCollectiveTensor, name, watcher.waiting)
    _wrap(profiler, DistributedDataParallel, "_post_forward", watcher.after_forward)


def _wrap(profiler: Recording, owner: type, name: str, make: Callable[[Any, str], Any]) -> None:
    held, wrapper = vars(owner)[name], make(getattr(owner, name), name)
    setattr(owner, name, wrapper)
    # Another wrapper may have been put around this one.
    profiler.at_close(lambda: setattr(owner, name, held) if vars(owner)[name] is wrapper else None)


def _named(wrapper: Any, name: str) -> Any:
    # By the name of the frame, pybind11 tells a call of the base method from a call of an override.
    wrapper.__code__ = wrapper.__code__.replace(co_name=name)
    return wrapper


class _Watcher:
    def __init__(self, profiler: Recording) -> None:
        self.failures = profiler.failures
        self._profiler = profiler
        self._names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._unwaited: dict[int, Timer] = {}
        self._last_backward: int | None = None

    def launching(self, original: Any, name: str) -> Any:
        is_between_two = name.startswith(_POINT_TO_POINT)

        def launch(group: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._holds_up_the_job():
                return original(group, *args, **kwargs)
            timer = self._profiler.timer(WAITING) if is_between_two else self._timer_of(group)
            with timer:
                work = original(group, *args, **kwargs)
            if len(self._unwaited) >= _UNWAITED_HELD:
                self._unwaited.clear()
            self._unwaited[id(work)] = timer
            return work

        return _named(launch, name)

    def waiting(self, original: Any, name: str) -> Any:
        def wait(work: Any, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not self._holds_up_the_job():
                return original(work, *args, **kwargs)
            with self._unwaited.pop(id(work), None) or self._profiler.timer(WAITING):
                return original(work, *args, **kwargs)

        return _named(wait, name)

    def after_forward(self, original: Any, name: str) -> Any:
        """Wrap DDP's forward pass to time its reduction, which it launches and awaits from C++."""

        def post_forward(model: Any, *args: Any, **kwargs: Any) -> Any:
            output = original(model, *args, **kwargs)
            self._await_reduction(model, output)
            return output

        return torch.compiler.disable(post_forward)

    @never_raises
    def _await_reduction(self, model: Any, output: Any) -> None:
        if self._profiler.is_on_its_thread():
            timer = self._timer_of(model.process_group)
            on_gradient(output, lambda _: self._time_reduction(timer))

    @never_raises
    def _time_reduction(self, timer: Timer) -> None:
        if backward_pass() != self._last_backward:
            self._last_backward = backward_pass()
            around_final_callbacks(timer.__enter__, lambda: timer.__exit__(None, None, None))

    def _holds_up_the_job(self) -> bool:
        return self._profiler.is_on_its_thread() or backward_pass() is not None

    def _timer_of(self, group: Any) -> Timer:
        try:
            if (name := self._names.get(group)) is None:
                name = self._names[group] = self._name_of(group)
            return self._profiler.timer(name)
        except Exception as error:
            self.failures.note(error)
            return NO_TIMER

    def _name_of(self, group: Any) -> str:
        # A group that torch.distributed did not make has no members that could be looked up.
        with contextlib.suppress(KeyError, ValueError):
            ranks = dist.get_process_group_ranks(group)
            return f"{GROUP_PREFIX}{self._profiler.world}[{ranks[0]}..{ranks[-1]}/{len(ranks)}]"
        return WAITING
