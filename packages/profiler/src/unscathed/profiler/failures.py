"""Counting what the profiler loses. Its first error is logged, and training goes on."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., None])


class Failures:
    def __init__(self) -> None:
        self.counts = {"steps": 0, "marks": 0, "errors": 0}

    def note(self, error: Exception) -> None:
        self.counts["errors"] += 1
        if self.counts["errors"] == 1:
            logging.getLogger("unscathed.profiler").warning(
                "The profiler has lost some timings, and training goes on. %s: %s",
                type(error).__name__,
                error,
            )

    def lose_steps(self, count: int, error: Exception | None = None) -> None:
        self.counts["steps"] += count
        if error:
            self.note(error)


def never_raises(method: F) -> F:
    """Make a method note its errors in `self.failures`, and raise none."""

    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            method(self, *args, **kwargs)
        except Exception as error:
            self.failures.note(error)

    return cast(F, guarded)
