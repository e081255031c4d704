"""Digests and diffs of tensors.

Importing this package loads the standard library alone. The probe imports some of its modules
inside jobs whose Python may have neither NumPy nor a build of the native module.
"""

from typing import TYPE_CHECKING

from unscathed.core.errors import UnreadableError, UnscathedError, UsageError
from unscathed.core.lazy import load_on_use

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
    __getattr__, __dir__ = load_on_use(
        globals(), {"_measure": ["DiffStats", "diff", "digest"], "_view": ["TensorView"]}
    )
