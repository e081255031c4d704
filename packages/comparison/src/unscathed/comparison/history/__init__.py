"""What a run did, read from its record: its events, and the steps that it committed."""

from unscathed.comparison.history.history import Commit, History, Item
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.file_values import FileReader, text_of, whole_rows
from unscathed.comparison.history.inferred.processes import FileEvent
from unscathed.comparison.history.inferred.run import Expectations, InferredRun
from unscathed.comparison.history.inferred.saves import Save, is_read, resume_events, templates_read
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.inferred.usability import why_unusable
from unscathed.comparison.history.phases import PhaseRecord, read_ending, read_phase
from unscathed.comparison.history.run import StoredRun, read_run

__all__ = [
    "Baseline",
    "Commit",
    "Expectations",
    "FileEvent",
    "FileReader",
    "History",
    "InferredRun",
    "Item",
    "PhaseRecord",
    "Save",
    "StoredRun",
    "Trial",
    "is_read",
    "read_ending",
    "read_phase",
    "read_run",
    "resume_events",
    "templates_read",
    "text_of",
    "whole_rows",
    "why_unusable",
]
