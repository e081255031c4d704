"""Storing a result in its folder: result.json, junit.xml and the report."""

from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.core.record.base import write_atomically
from unscathed.core.record.result import RESULT_FILE, Result
from unscathed.harness import terminal
from unscathed.harness.report import page
from unscathed.harness.results.folders import occupied
from unscathed.harness.results.judging import judge_folder
from unscathed.harness.results.junit import JUNIT_FILE, junit_xml
from unscathed.harness.results.report_file import REPORT_FILE, own_report, report_opening


def publish(folder: Path) -> Result:
    """Judge a folder that the caller holds, and store the result there."""
    _store(result := judge_folder(folder), folder)
    return result


def judge_again(folder: Path) -> Result:
    """Judge a stored run, and bring its result files up to date where they can be written."""
    result = judge_folder(folder)
    try:
        with occupied(folder):
            _store(result, folder)
    except (OSError, UsageError) as error:
        terminal.note(f"{RESULT_FILE} was left as it is: {error}")
    return result


def write_report(result: Result, folder: Path) -> Path:
    path = folder / REPORT_FILE
    if (path.exists() or path.is_symlink()) and not own_report(folder):
        raise UsageError(f"{path} was not written by unscathed. Move it away to get a report.")
    write_atomically(path, report_opening(result) + page.render(result, folder))
    return path


def _store(result: Result, folder: Path) -> None:
    # First, so that no crash can leave the old report beside a new verdict.
    for name in own_report(folder):
        (folder / name).unlink(missing_ok=True)
    write_atomically(folder / JUNIT_FILE, junit_xml(result))
    result.store(folder / RESULT_FILE)
    # The verdict must reach the user, whatever goes wrong with its report.
    try:
        write_report(result, folder)
    except (UsageError, OSError) as error:
        terminal.note(f"There is no report: {error}")
    except Exception as error:
        terminal.note(f"There is no report: {error!r}. 'unscathed report' says more.")
