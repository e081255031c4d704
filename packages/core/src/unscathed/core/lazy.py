"""A package's public names, imported on first use, so that a command pays only for its own."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def load_on_use(
    package: dict[str, Any], modules: dict[str, list[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` for the package with these globals."""
    homes = {name: module for module, names in modules.items() for name in names}

    def attribute(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        package[name] = getattr(import_module(f"{package['__name__']}.{homes[name]}"), name)
        return package[name]

    return attribute, lambda: sorted({*package, *homes})
