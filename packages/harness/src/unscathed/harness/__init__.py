"""Scenarios, and the driver that runs one on a job and judges it."""

from typing import TYPE_CHECKING

from unscathed.core.lazy import load_on_use

__all__ = [
    "CheckedJob",
    "Heal",
    "Phase",
    "Shrink",
    "check_job",
    "create_comparison_app_and_run_ci",
    "resolve_dump_dir",
    "run_scenario",
]

if TYPE_CHECKING:
    from unscathed.harness.app import create_comparison_app_and_run_ci
    from unscathed.harness.checking.api import CheckedJob, check_job
    from unscathed.harness.folders import resolve_dump_dir
    from unscathed.harness.phases import Heal, Phase, Shrink
    from unscathed.harness.reference import run_scenario
else:
    __getattr__, __dir__ = load_on_use(
        globals(),
        {
            "app": ["create_comparison_app_and_run_ci"],
            "checking.api": ["CheckedJob", "check_job"],
            "folders": ["resolve_dump_dir"],
            "phases": ["Heal", "Phase", "Shrink"],
            "reference": ["run_scenario"],
        },
    )
