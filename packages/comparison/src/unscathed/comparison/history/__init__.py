"""What a run did, read from its record: its events, and the steps that it committed."""

from unscathed.comparison.history.history import Commit, History, Item, Place
from unscathed.comparison.history.inferred.baseline import Baseline, why_unusable
from unscathed.comparison.history.inferred.file_values import FileReader, text_of, whole_rows
from unscathed.comparison.history.inferred.processes import FileEvent, ProcessRecord
from unscathed.comparison.history.inferred.saves import Save, saves_of, template, templates_read
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.phases import PhaseRecord, read_ending, read_phase
from unscathed.comparison.history.run import StoredRun, load_plan

__all__ = [
    "Baseline",
    "Commit",
    "FileEvent",
    "FileReader",
    "History",
    "Item",
    "PhaseRecord",
    "Place",
    "ProcessRecord",
    "Save",
    "StoredRun",
    "Trial",
    "load_plan",
    "read_ending",
    "read_phase",
    "saves_of",
    "template",
    "templates_read",
    "text_of",
    "whole_rows",
    "why_unusable",
]
