"""The checks. Each is a pure function of a stored run; docs/checks.md says when each holds."""

import importlib
import pkgutil

from unscathed.comparison.checks.protocol import FILES, Check, Finding, Findings, unproven, wrong
from unscathed.comparison.checks.rejoined import is_witness
from unscathed.comparison.checks.state.declared import Compared, compared_commits, compared_crashes

__all__ = [
    "CHECKS",
    "FILES",
    "Check",
    "Compared",
    "Finding",
    "Findings",
    "compared_commits",
    "compared_crashes",
    "is_witness",
    "unproven",
    "wrong",
]

_MODULES = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
_FOUND: list[Check] = [module.CHECK for module in _MODULES if hasattr(module, "CHECK")]
CHECKS = {check.name: check for check in sorted(_FOUND, key=lambda check: check.order)}
