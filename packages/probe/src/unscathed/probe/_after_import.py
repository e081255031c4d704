"""Patching a library once the job imports it, so that a process which does not pays nothing."""

import importlib.machinery
import sys
from collections.abc import Callable, Mapping
from typing import Any

Patches = Mapping[str, Callable[[Any], None]]


def patch(patches: Patches) -> None:
    """By the module's name. Of two patches for one module, the earlier runs first."""
    sys.meta_path.insert(0, _Finder(patches))


class _Finder:
    def __init__(self, patches: Patches) -> None:
        self._waiting = dict(patches)

    def find_spec(
        self, name: str, path: Any, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._waiting:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        if loader is not None:
            execute = loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                if module.__name__ == name and name in self._waiting:
                    self._waiting.pop(name)(module)

            loader.exec_module = execute_and_patch
        return spec
