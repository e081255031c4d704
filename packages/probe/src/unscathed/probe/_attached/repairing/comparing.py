"""How a variable differs from its copy, in words that give away no more than a number."""

import collections
from typing import Any

import torch

from unscathed.probe._attached.readings import Readings

_LARGEST_SHOWN = 10**9


def difference(name: str, right: Any, found: Any) -> str | None:
    """Of the first part that differs, such as "buf.size is 0, not 50"."""
    if isinstance(right, torch.Tensor) or type(right).__module__ == "numpy":
        readings = Readings()
        readings.add("right", right)
        readings.add("found", found)
        is_same = readings.values.get("right") == readings.values.get("found")
        return None if is_same else f"{name} has other values"
    if isinstance(right, int | float) and isinstance(found, int | float):
        if repr(right) == repr(found) or right == found:
            return None
        if all(isinstance(x, float) or abs(x) < _LARGEST_SHOWN for x in (right, found)):
            return f"{name} is {found:.6g}, not {right:.6g}"
    if isinstance(right, dict | list | tuple | collections.deque) and type(found) is type(right):
        if len(right) != len(found):
            return (
                f"{name} has {len(found)} items, not {len(right)}" if found else f"{name} is empty"
            )
        if isinstance(right, dict) and set(right) != set(found):
            return f"{name} has other keys"
        keys = right if isinstance(right, dict) else range(len(right))
        pairs = zip(keys, *(_in_order(side, right) for side in (right, found)), strict=True)
        return _first(
            difference(f"{name}.{key}" if _is_a_name(key) else name, a, b) for key, a, b in pairs
        )
    if hasattr(right, "__dict__") and type(found) is type(right):
        return difference(name, vars(right), vars(found))
    is_plain = not isinstance(found, torch.Tensor) and type(found).__module__ != "numpy"
    return None if is_plain and right == found else f"{name} has another value"


def _in_order(side: Any, right: Any) -> Any:
    return (side[key] for key in right) if isinstance(right, dict) else side


def _is_a_name(key: object) -> bool:
    return isinstance(key, str) and len(key) <= 40 and key.replace(".", "_").isidentifier()


def _first(found: Any) -> str | None:
    """Numbers first, since they say the most."""
    every = [words for words in found if words]
    return next((words for words in every if ", not " in words), next(iter(every), None))
