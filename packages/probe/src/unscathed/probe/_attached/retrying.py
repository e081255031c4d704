"""Trying a call again that a signal has interrupted while it waited for the reaper.

Without us these calls never wait, so neither Python nor the job expects that of them.
"""

import contextlib
import functools
import os
import posix
from collections.abc import Callable
from typing import Any

_NAMES = (
    *("rename", "replace", "mkdir", "rmdir", "unlink", "remove", "link", "symlink", "truncate"),
    "chmod",
)


class _Retrying:
    """Not a function, which would become a method in a class that holds it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        while True:
            with contextlib.suppress(InterruptedError):
                return self._function(*arguments, **keywords)

    def __reduce__(self) -> str:
        return self._function.__name__


def install() -> None:
    for name in _NAMES:
        retrying = _Retrying(function := getattr(os, name))
        for module in (os, posix):
            setattr(module, name, retrying)
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if function in able:
                able.add(retrying)
