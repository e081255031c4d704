"""Standing in for Megatron's `config.timers`, which its schedules and optimizers already call."""

import itertools
from collections.abc import Callable
from typing import Any

from unscathed.profiler.failures import never_raises
from unscathed.profiler.protocol import Recording
from unscathed.profiler.stages import BACKWARD, DATA, FORWARD, OPTIMIZER, WAITING

_STEP, _FORWARD, _BACKWARD = "forward-backward", "forward-compute", "backward-compute"


def _stage_of(name: str) -> str | None:
    if name.startswith("optimizer"):
        return OPTIMIZER
    if name.endswith(("-send", "-recv")):
        return WAITING
    return BACKWARD if name == _BACKWARD else None


class MegatronHooks:
    def __init__(self, profiler: Recording, optimizer: Any) -> None:
        self.failures = profiler.failures
        self._profiler = profiler
        self._open_in_forward: str | None = None
        self._calls_the_model = False
        for part in getattr(optimizer, "chained_optimizers", [optimizer] if optimizer else []):
            self.take_over(part.config)

    def take_over(self, config: Any) -> None:
        if not isinstance(config.timers, _Timers):
            config.timers = timers = _Timers(self, config.timers)
            self._profiler.at_close(lambda: timers.give_back(config))

    @never_raises
    def start(self, name: str) -> None:
        if name == _STEP:
            self._profiler.count_step()
        elif name == _FORWARD:
            # Until it calls the model, the job's forward function fetches its batch.
            self._open_in_forward = None
            self._switch_to(DATA if self._calls_the_model else FORWARD)
            self._calls_the_model = False
        elif stage := _stage_of(name):
            self._profiler.stage(stage).__enter__()

    @never_raises
    def stop(self, name: str) -> None:
        if name == _FORWARD:
            self._switch_to(None)
        elif stage := _stage_of(name):
            self._profiler.stage(stage).__exit__(None, None, None)

    @never_raises
    def before_forward(self, chunk: Any, args: Any, kwargs: Any) -> None:
        # Megatron-LM sets its own timers as training begins.
        self.take_over(chunk.config)
        self._calls_the_model = True
        if self._open_in_forward == DATA:
            self._switch_to(FORWARD)
        self._profiler.guess_work(_lengths(chunk, args, kwargs))

    def _switch_to(self, stage: str | None) -> None:
        if self._open_in_forward:
            self._profiler.stage(self._open_in_forward).__exit__(None, None, None)
        self._open_in_forward = stage
        if stage:
            self._profiler.stage(stage).__enter__()


def _lengths(chunk: Any, args: Any, kwargs: Any) -> list[int]:
    ends: Any = getattr(kwargs.get("packed_seq_params"), "cu_seqlens_q", None)
    if ends is not None and not ends.is_cuda:
        return [end - start for start, end in itertools.pairwise(ends.tolist())]
    if (tokens := args[0] if args else kwargs.get("input_ids")) is not None:
        return [tokens.shape[-1]] * int(tokens.shape[0])
    # A later stage of a pipeline may be given no tokens.
    while hasattr(chunk, "module"):
        chunk = chunk.module
    hidden = getattr(getattr(chunk, "decoder", None), "input_tensor", None)
    return [] if hidden is None else [hidden.shape[0]] * int(hidden.shape[1])


class _Timers:
    """Stands in for `config.timers`. The job's own go on working, and ours take no barrier."""

    def __init__(self, hooks: MegatronHooks, theirs: Callable[..., Any] | None) -> None:
        self._hooks, self._theirs = hooks, theirs

    def __call__(self, name: str, *args: Any, **kwargs: Any) -> "_Timer":
        theirs = None if self._theirs is None else self._theirs(name, *args, **kwargs)
        return _Timer(self._hooks, name, theirs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._theirs, name)

    def __deepcopy__(self, memo: object) -> "_Timers":
        return self

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """Pickle as the job's own timers, so that a checkpoint's config holds nothing of ours."""
        return next, (iter([self._theirs]),)

    def give_back(self, config: Any) -> None:
        if config.timers is self:
            config.timers = self._theirs


class _Timer:
    def __init__(self, hooks: MegatronHooks, name: str, theirs: Any) -> None:
        self._hooks, self._name, self._theirs = hooks, name, theirs

    def start(self, *args: Any, **kwargs: Any) -> None:
        if self._theirs is not None:
            self._theirs.start(*args, **kwargs)
        self._hooks.start(self._name)

    def stop(self, *args: Any, **kwargs: Any) -> None:
        self._hooks.stop(self._name)
        if self._theirs is not None:
            self._theirs.stop(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._theirs, name)
