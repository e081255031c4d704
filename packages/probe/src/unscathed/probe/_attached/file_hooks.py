"""Noticing what the job does to the files in its output folder."""

import functools
import os
from collections.abc import Callable
from typing import Any

from unscathed.probe._attached import process
from unscathed.probe._attached.process_log import this_thread, unobserved

# An audit event's name for what it does, and where it has its path and that path's folder.
_CHANGES = {
    "os.mkdir": ("mkdir", 0, 2),
    "os.remove": ("remove", 0, 1),
    "os.rmdir": ("remove", 0, 1),
    "os.rename": ("rename", 1, 3),
    "os.link": ("link", 1, 3),
    "os.symlink": ("link", 1, 2),
}


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        flags = arguments[2]
        if not flags & (os.O_WRONLY | os.O_RDWR):
            _notice("read", arguments[0])
        # What is appended to is a log.
        elif not flags & os.O_APPEND:
            _notice("write", arguments[0])
    elif event in _CHANGES:
        op, path, folder = _CHANGES[event]
        _notice(op, arguments[path], arguments[folder], arguments[0] if op == "rename" else None)


def noticing(op: str, function: Callable[..., Any], at: int, keyword: str) -> Callable[..., Any]:
    """Wraps a function that opens its file in native code, which raises no audit event."""

    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        _notice(op, arguments[at] if len(arguments) > at else keywords.get(keyword))
        with unobserved():
            return function(*arguments, **keywords)

    return wrapper


def _notice(op: str, given: object, folder: int | None = None, source: Any = None) -> None:
    current = process.current
    if not current or this_thread.is_unobserved:
        return
    if not isinstance(given, str | bytes | os.PathLike):
        return
    path, out = os.fsdecode(given), current.config.out + os.sep
    if folder is not None and folder >= 0:
        path = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), path)
    if not (path := os.path.abspath(path)).startswith(out):
        return
    if op == "read":
        current.files.read(path.removeprefix(out))
    elif not _changes_nothing(op, path):
        written = path if op == "write" else source and os.fsdecode(source)
        current.files.change(op, path.removeprefix(out), written)


def _changes_nothing(op: str, path: str) -> bool:
    return os.path.lexists(path) == (op == "mkdir") and op in ("mkdir", "remove")
