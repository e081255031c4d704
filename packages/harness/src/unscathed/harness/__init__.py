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
    from unscathed.harness.cli.scenario_app import create_comparison_app_and_run_ci
    from unscathed.harness.results.folders import resolve_dump_dir
    from unscathed.harness.scenarios.phases import Heal, Phase, Shrink
    from unscathed.harness.scenarios.reference import run_scenario
    from unscathed.harness.search.checking.api import CheckedJob, check_job
else:
    __getattr__, __dir__ = load_on_use(
        globals(),
        {
            "cli.scenario_app": ["create_comparison_app_and_run_ci"],
            "search.checking.api": ["CheckedJob", "check_job"],
            "results.folders": ["resolve_dump_dir"],
            "scenarios.phases": ["Heal", "Phase", "Shrink"],
            "scenarios.reference": ["run_scenario"],
        },
    )
