"""What the hooks ask of a profiler."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Protocol

from unscathed.profiler.failures import Failures


class Timer(Protocol):
    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: object, trace: object, /) -> None: ...


NO_TIMER: Timer = contextlib.nullcontext()


class Recording(Protocol):
    failures: Failures
    world: str

    def stage(self, name: str) -> Timer: ...
    def timer(self, name: str) -> Timer: ...
    def is_on_its_thread(self) -> bool: ...
    def count_step(self) -> None: ...
    def guess_work(self, lengths: Iterable[int], times: int = 1) -> None: ...
    def at_close(self, undo: Callable[[], None]) -> None: ...
