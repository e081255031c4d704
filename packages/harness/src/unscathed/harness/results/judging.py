"""Judging a folder by all the checks that are installed."""

from pathlib import Path

from unscathed.comparison import verify
from unscathed.core.record.result import Result
from unscathed.harness.results import straggler_check


def judge_folder(folder: Path) -> Result:
    return verify(folder, [straggler_check.CHECK])
