"""Running a job's commands to their end, and restarting what a fault has ended."""

from unscathed.execution.jobs.crash_cause import last_words
from unscathed.execution.jobs.crash_state import CrashState
from unscathed.execution.jobs.declared import DEFAULT_TIMEOUT_S, Command, PhaseRun, checked_command
from unscathed.execution.jobs.guarded import (
    KEPT_FOLDER,
    guarded_recording,
    guarded_run,
    outside_files,
)
from unscathed.execution.jobs.latest import LATEST, SavedNames
from unscathed.execution.jobs.object_store import serving_bucket
from unscathed.execution.jobs.on_nodes import RunOnNodes
from unscathed.execution.jobs.placeholders import MASTER, NODES, OUT, RANKS, S3
from unscathed.execution.jobs.unmodified import Limits, UnmodifiedRun, event_bytes

__all__ = [
    "DEFAULT_TIMEOUT_S",
    "KEPT_FOLDER",
    "LATEST",
    "MASTER",
    "NODES",
    "OUT",
    "RANKS",
    "S3",
    "Command",
    "CrashState",
    "Limits",
    "PhaseRun",
    "RunOnNodes",
    "SavedNames",
    "UnmodifiedRun",
    "checked_command",
    "event_bytes",
    "guarded_recording",
    "guarded_run",
    "last_words",
    "outside_files",
    "serving_bucket",
]
