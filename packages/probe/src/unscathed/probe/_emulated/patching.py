"""Replacing torch's functions."""

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def wrap(owner: object, name: str, wrapper: Function) -> Function:
    """Replace `owner.name` with `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    setattr(owner, name, wrapped)
    return wrapped


def replace(*owners: object, **stand_ins: object) -> None:
    for owner in owners:
        for name, stand_in in stand_ins.items():
            setattr(owner, name, stand_in)


def returning(value: object) -> Function:
    return lambda *arguments, **keywords: value


nothing = returning(None)
