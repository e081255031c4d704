"""Running a job's commands to their end, and restarting what a fault has ended."""

from unscathed.execution.jobs.declared import DEFAULT_TIMEOUT_S, Command, PhaseRun, checked_command
from unscathed.execution.jobs.guarded import KEPT_FOLDER, guarded_run, outside_files
from unscathed.execution.jobs.placeholders import OUT
from unscathed.execution.jobs.unmodified import Limits, UnmodifiedRun, event_bytes

__all__ = [
    "DEFAULT_TIMEOUT_S",
    "KEPT_FOLDER",
    "OUT",
    "Command",
    "Limits",
    "PhaseRun",
    "UnmodifiedRun",
    "checked_command",
    "event_bytes",
    "guarded_run",
    "outside_files",
]
