"""Digests and diffs of tensors.

Importing this package loads the standard library alone. The probe imports some of its modules
inside jobs whose Python may have neither NumPy nor a build of the native module.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from unscathed.core.errors import UnreadableError, UnscathedError, UsageError

__all__ = [
    "DiffStats",
    "TensorView",
    "UnreadableError",
    "UnscathedError",
    "UsageError",
    "diff",
    "digest",
]

if TYPE_CHECKING:
    from unscathed.core._measure import DiffStats, diff, digest
    from unscathed.core._view import TensorView
else:
    _HOMES = {
        "DiffStats": "_measure",
        "TensorView": "_view",
        "diff": "_measure",
        "digest": "_measure",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
