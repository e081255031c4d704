"""The job's variables under its own names for them, each of which can be read and put right."""

import collections
import ctypes
import dis
import functools
import sys
import traceback
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import torch

from unscathed.probe._attached.discovery import discover, is_users_object, kind_of
from unscathed.probe._attached.libraries import is_users_file
from unscathed.probe._attached.readings import Readings
from unscathed.probe._attached.repairing.stateful import stateful

_SCALARS = (bool, int, float, str, type(None))
_CONTAINERS = (list, tuple, dict, set, collections.deque)
_DEPTH, _NESTING, _MOST_VALUES = 3, 8, 2_000_000


class Variable(NamedTuple):
    name: str
    part: str
    read: Callable[[], Any]
    write: Callable[[Any], Any]

    @property
    def is_scalar(self) -> bool:
        return self.part == "other" and isinstance(self.read(), _SCALARS)

    def fingerprint(self) -> str:
        """Of a model or a number, which tell one moment from another. It is never evidence."""
        if self.part != "weights":
            return repr(self.read()) if self.is_scalar else ""
        readings = Readings()
        readings.add("", self.read())
        return "".join(value[-8:] for value in readings.values.values())

    def place(self) -> tuple[str, int]:
        """Where the job first sets it, or else the line that the job is at."""
        frames, name = _users_frames(), self.name.partition(".")[0]
        for code in dict.fromkeys(frame.f_code for frame in frames):
            line = code.co_firstlineno
            starts = dict(dis.findlinestarts(code))
            for instruction in dis.get_instructions(code):
                line = starts.get(instruction.offset) or line
                if instruction.opname.startswith("STORE_") and instruction.argval == name:
                    return code.co_filename, line
        return next(((f.f_code.co_filename, f.f_lineno) for f in reversed(frames)), ("", 0))


def variables(skipped: Collection[str]) -> list[Variable]:
    found = {access[0]: Variable(*access) for access in stateful(discover())}
    seen: set[int] = set()
    for frame in _users_frames():
        for scope in (frame.f_globals, frame.f_locals):
            assign = functools.partial(_assign, frame, scope)
            for variable in _of_holder("", scope, assign, seen, depth=0):
                if variable.name not in skipped:
                    found.setdefault(variable.name, variable)
    return list(found.values())


def _users_frames() -> list[types.FrameType]:
    """The outermost first."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    files = ((frame, frame.f_code.co_filename) for frame in reversed(frames))
    return [f for f, file in files if is_users_file(file) and "/unscathed/probe/" not in file]


def _of_holder(
    prefix: str, holder: Any, assign: Callable[[str, Any], None], seen: set[int], depth: int
) -> Iterator[Variable]:
    for key, value in list(holder.items()):
        if not isinstance(key, str) or key.startswith("__") or id(value) in seen:
            continue
        seen.update([] if isinstance(value, _SCALARS) else [id(value)])
        if _is_data(value, [_MOST_VALUES]):
            write = functools.partial(_write, value, functools.partial(assign, key))
            yield Variable(prefix + key, "other", functools.partial(_same, value), write)
        elif depth < _DEPTH and (isinstance(value, dict) or is_users_object(value)):
            inner = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            own = {k: x for k, x in inner.items() if k not in _OF_A_MODULE}
            yield from _of_holder(f"{prefix}{key}.", own, inner.__setitem__, seen, depth + 1)


_OF_A_MODULE = set(vars(torch.nn.Module()))


def _same(value: Any) -> Any:
    return value


def _is_data(value: Any, room: list[int], depth: int = 0) -> bool:
    """Whether it is only numbers, tensors and the like, in containers and the job's own objects."""
    room[0] -= 1
    if room[0] < 0 or depth > _NESTING:
        return False
    if isinstance(value, torch.Tensor):
        return type(value) is torch.Tensor and not value.requires_grad
    if isinstance(value, _SCALARS) or kind_of(value) == "tensor" or _is_numpy_scalar(value):
        return True
    if isinstance(value, _CONTAINERS):
        items = value.values() if isinstance(value, dict) else value
    elif kind_of(value) == "object" and is_users_object(value) and hasattr(value, "__dict__"):
        items = vars(value).values()
    else:
        return False
    return all(_is_data(item, room, depth + 1) for item in items)


def _is_numpy_scalar(value: object) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].generic)


def _write(value: Any, assign: Callable[[Any], None], right: Any) -> None:
    """In place if it can be, since something else may hold it too."""
    if type(value) is not type(right):
        assign(right)
    elif isinstance(value, list | collections.deque):
        value.clear()
        value.extend(right)
    elif isinstance(value, dict | set):
        value.clear()
        value.update(right)
    elif kind_of(value) == "tensor" and value.shape == right.shape and value.ndim:
        value[...] = right
    elif kind_of(value) == "object":
        vars(value).update(vars(right))
    else:
        assign(right)


def _assign(frame: types.FrameType, scope: Any, name: str, value: Any) -> None:
    scope[name] = value
    # Before Python 3.13, a function's variables are only copied to `f_locals`.
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
