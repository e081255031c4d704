"""`unscathed report`."""

from pathlib import Path

from unscathed.comparison.history import load_plan
from unscathed.harness.results.folders import occupied
from unscathed.harness.results.report_file import write_report
from unscathed.harness.scenarios.driver import judge_folder
from unscathed.harness.search.checking.api import holds_check, holds_plan, judge_check


def report_on(folder: Path) -> Path:
    """Judge the record, whatever result.json says, and write its report."""
    folder = folder.resolve().parents[1] if holds_plan(folder) else folder
    if not (is_check := holds_check(folder)):
        # Taking the lock would create a folder that is not there.
        load_plan(folder)
    with occupied(folder):
        result = judge_check(folder).result if is_check else judge_folder(folder)
        return write_report(result, folder)
