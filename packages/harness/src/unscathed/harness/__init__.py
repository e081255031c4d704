"""Scenarios, and the driver that runs one on a job and judges it."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Heal",
    "Phase",
    "Shrink",
    "create_comparison_app_and_run_ci",
    "resolve_dump_dir",
    "run_scenario",
]

if TYPE_CHECKING:
    from unscathed.harness.app import create_comparison_app_and_run_ci
    from unscathed.harness.folders import resolve_dump_dir
    from unscathed.harness.phases import Heal, Phase, Shrink
    from unscathed.harness.reference import run_scenario
else:
    # Loaded on first use, so that a command pays only for what it needs.
    _HOMES = {
        "Heal": "phases",
        "Phase": "phases",
        "Shrink": "phases",
        "create_comparison_app_and_run_ci": "app",
        "resolve_dump_dir": "folders",
        "run_scenario": "reference",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
