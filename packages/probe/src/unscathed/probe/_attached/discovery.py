"""Finding the job's state by following its variables, which give each piece the user's name.

Only instance dictionaries and containers are read. No property or other code of the job's runs.
"""

import collections
import functools
import itertools
import os
import random
import sys
import traceback
import types
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from unscathed.probe._attached.libraries import is_users_file

_DEPTH, _OBJECTS, _ITEMS, _TENSORS = 5, 5000, 200, 20_000
_LONGEST_STRING = 8192
_OURS = __name__.rpartition(".")[0]
_UNWALKED = ("logging", "threading", "multiprocessing", "typing", "torch._", "torch.distributed")
_KEPT_ELSEWHERE = {*vars(torch.nn.Module()), "param_groups", "defaults", "optimizer"} - {"_modules"}
_CONTAINERS = (dict, list, tuple, collections.deque)
# A library's training loop that is a function, and its variables that hold the state.
_LOOPS = {"megatron.training.training": ("train",)}
_LOOP_STATE = ("model", "optimizer", "opt_param_scheduler")
_GENERATORS = (torch.Generator, random.Random)
_SCHEDULERS = (torch.optim.lr_scheduler.LRScheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)


@dataclass
class Found:
    modules: dict[str, torch.nn.Module] = field(default_factory=dict)
    optimizers: dict[str, torch.optim.Optimizer] = field(default_factory=dict)
    schedulers: dict[str, Any] = field(default_factory=dict)
    generators: dict[str, Any] = field(default_factory=dict)
    scalers: dict[str, Any] = field(default_factory=dict)
    numbers: dict[str, float] = field(default_factory=dict)
    # Each with its own short name. They are never recorded, and only searched for secrets.
    strings: list[tuple[str, str]] = field(default_factory=list)
    # By the name of what holds them. That is empty for variables.
    tensors: dict[str, dict[str, Any]] = field(default_factory=dict)


def discover() -> Found:
    found, seen = Found(), set[int]()
    queue: collections.deque[tuple[str, Any, bool, int]] = collections.deque(
        [("", _variables(), True, 0)]
    )
    for _ in range(_OBJECTS):
        if not queue:
            break
        name, thing, is_users, depth = queue.popleft()
        kind = kind_of(thing)
        if kind == "container":
            pairs = _items(thing, _TENSORS if not depth else _ITEMS)
        elif id(thing) in seen:
            continue
        else:
            seen.add(id(thing))
            is_users = is_users_object(thing)
            pairs = _attributes(thing, kind)
            if kind == "object" and is_users and _is_a_scheduler(thing, pairs):
                kind = "schedulers"
            if kind in ("modules", "optimizers", "schedulers", "generators", "scalers"):
                getattr(found, kind)[name] = thing
        for key, child in pairs if depth < _DEPTH else ():
            inner = kind_of(child)
            if type(child) in (str, bytes) and len(child) <= _LONGEST_STRING:
                own_name = key if type(key) is str else name.rpartition(".")[2]
                found.strings.append((own_name, os.fsdecode(child)))
            if inner == "ignored" or type(key) not in (str, int):
                continue
            path = name if key == "_modules" else f"{name}.{key}" if name else str(key)
            if inner == "tensor":
                found.tensors.setdefault(name, {})[path] = child
            elif inner != "number":
                queue.append((path, child, is_users, depth + 1))
            elif is_users:
                found.numbers[path] = child
    return found


def _variables() -> dict[str, object]:
    """The variables of the user's code, and the libraries' objects that are calling."""
    frames, frame = [], sys._getframe()
    while frame := frame.f_back:  # type: ignore[assignment]
        frames.append(frame)
    # At the exit of a job that has crashed, these are all that is left of its functions.
    crashed = traceback.walk_tb(getattr(sys, "last_traceback", None))
    frames += [dead for dead, _ in crashed]
    variables: dict[str, object] = {}

    def add(scope: str, pairs: Iterable[tuple[str, object]]) -> None:
        for name, thing in pairs:
            if not name.startswith("__") and variables.setdefault(name, thing) is not thing:
                variables[f"{scope}.{name}"] = thing

    # From the outside in, so that an object has one name wherever the job is.
    for name, module in _users_modules(len(sys.modules)):
        prefix = "" if name == "__main__" else f"{name}."
        pairs = [(prefix + key, x) for key, x in vars(module).copy().items() if key[:2] != "__"]
        add(name, pairs)
    for frame in reversed(frames):
        code = frame.f_code
        if is_users_file(code.co_filename):
            if not str(frame.f_globals.get("__name__")).startswith(_OURS):
                add(code.co_name, list(frame.f_locals.items()))
        elif code.co_name in _LOOPS.get(str(frame.f_globals.get("__name__")), ()):
            add(code.co_name, [pair for pair in frame.f_locals.items() if pair[0] in _LOOP_STATE])
        elif code.co_varnames[:1] == ("self",) and "self" in frame.f_locals:
            caller = frame.f_locals["self"]
            if not type(caller).__module__.startswith(_OURS):
                add(code.co_name, [(type(caller).__name__, caller)])
    return variables


@functools.lru_cache(maxsize=1)
def _users_modules(count: int) -> list[tuple[str, types.ModuleType]]:
    return [
        (name, module)
        for name, module in sys.modules.copy().items()
        if type(module) is types.ModuleType
        and is_users_file(str(vars(module).get("__file__") or "<none>"))
        and not name.startswith(("unscathed", "sitecustomize", "__mp_main__"))
    ]


def is_users_object(thing: object) -> bool:
    if type(thing) is types.GeneratorType:
        return is_users_file(thing.gi_code.co_filename)
    kind: Any = type(thing)
    return _is_users_class(kind)


@functools.cache
def _is_users_class(kind: type) -> bool:
    if kind is types.SimpleNamespace:
        return True
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or (file is not None and is_users_file(file))


def kind_of(thing: object) -> str:
    kind: Any = type(thing)
    return _kind_of_class(kind)


@functools.cache
def _kind_of_class(kind: type) -> str:
    numpy = sys.modules.get("numpy.random")
    arrays = (sys.modules["numpy"].ndarray,) if "numpy" in sys.modules else ()
    kinds: dict[str, tuple[type, ...]] = {
        "ignored": (bool, str, bytes, type, types.ModuleType, types.FunctionType, type(None)),
        "number": (int, float),
        "tensor": (torch.Tensor, *arrays),
        "modules": (torch.nn.Module,),
        "optimizers": (torch.optim.Optimizer,),
        "schedulers": _SCHEDULERS,
        "generators": (*_GENERATORS, *((numpy.Generator, numpy.RandomState) if numpy else ())),
        "scalers": (torch.amp.GradScaler,),
        "container": _CONTAINERS,
        "object": (types.GeneratorType,),
    }
    if name := next((name for name, bases in kinds.items() if issubclass(kind, bases)), None):
        return name
    # Megatron's, timm's and many a job's own have no base class of torch's.
    if kind.__dictoffset__ and kind.__name__.endswith(("GradScaler", "LossScaler", "LossScale")):
        return "scalers"
    is_stateful = kind.__dictoffset__ and hasattr(kind, "load_state_dict")
    if is_stateful and kind.__name__.endswith(("Scheduler", "Schedule")):
        return "schedulers"
    walked = kind.__dictoffset__ and not str(kind.__module__).startswith((*_UNWALKED, _OURS))
    return "object" if walked else "ignored"


def _is_a_scheduler(thing: object, attributes: list[tuple[Any, Any]]) -> bool:
    """One that is written by hand: it holds no model, and its `step` works on an optimizer."""
    if not (code := getattr(getattr(type(thing), "step", None), "__code__", None)):
        return False
    kinds = {kind_of(value) for _, value in attributes}
    return "modules" not in kinds and ("optimizers" in kinds or "param_groups" in code.co_names)


def _items(container: Any, limit: int) -> list[tuple[Any, Any]]:
    """Nothing of a long container, such as a data set, unless it may be a copy of the weights."""
    base: Any = next(base for base in _CONTAINERS if isinstance(container, base))
    pairs = dict.items(container) if base is dict else enumerate(base.__iter__(container))
    found = list(itertools.islice(pairs, limit + 1))
    if len(found) <= limit:
        return found
    is_followed = limit < _TENSORS and issubclass(type(found[0][1]), torch.Tensor)
    return _items(container, _TENSORS) if is_followed else []


def _attributes(thing: Any, kind: str) -> list[tuple[Any, Any]]:
    if type(thing) is types.GeneratorType:
        frame = thing.gi_frame
        return list(frame.f_locals.items()) if frame and is_users_object(thing) else []
    if kind in ("generators", "scalers"):
        return []
    try:
        pairs = list(object.__getattribute__(thing, "__dict__").items())
    except AttributeError:
        return []
    if kind == "modules":
        return [pair for pair in pairs if pair[0] not in _KEPT_ELSEWHERE]
    if kind == "optimizers":
        return [pair for pair in pairs if pair[0] not in ("state", "param_groups", "defaults")]
    if kind == "schedulers":
        return [pair for pair in pairs if kind_of(pair[1]) not in ("number", "optimizers")]
    return pairs
