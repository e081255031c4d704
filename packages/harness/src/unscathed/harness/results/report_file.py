"""The report as a file: whose it is, which verdict it shows, and when it is replaced."""

import hashlib
import json
from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.core.record.base import write_atomically
from unscathed.core.record.result import Result
from unscathed.harness import terminal

REPORT_FILE = "report.html"

_OPENING = "<!doctype html>\n<!-- Written by unscathed for the result "


def write_report(result: Result, folder: Path) -> Path:
    from unscathed.harness.report.page import render

    path = folder / REPORT_FILE
    if (path.exists() or path.is_symlink()) and not own_report(folder):
        raise UsageError(f"{path} was not written by unscathed. Move it away to get a report.")
    write_atomically(path, _opening(result) + render(result, folder))
    return path


def accompany(result: Result, folder: Path) -> None:
    """Write the report of a verdict that must reach the user, whatever goes wrong here."""
    try:
        write_report(result, folder)
    except (UsageError, OSError) as error:
        terminal.note(f"There is no report: {error}")
    except Exception as error:
        terminal.note(f"There is no report: {error!r}. 'unscathed report' says more.")


def own_report(folder: Path) -> list[str]:
    """The name of the report in `folder`, if there is one and we wrote it."""
    return [REPORT_FILE] if _begins_with(folder / REPORT_FILE, _OPENING) else []


def withdraw(folder: Path) -> None:
    """Before a new verdict is stored, so that no crash can leave the old report beside it."""
    for name in own_report(folder):
        (folder / name).unlink(missing_ok=True)


def mention(result: Result, folder: Path) -> list[str]:
    """The last lines of a summary. They name no report of another verdict."""
    path = folder / REPORT_FILE
    report = [f"  Report: {path}"] if _begins_with(path, _opening(result)) else []
    return [*report, f"  Evidence: {folder}"]


def _opening(result: Result) -> str:
    digest = hashlib.sha256(json.dumps(result.model_dump(), default=str).encode())
    return f"{_OPENING}{digest.hexdigest()[:16]} -->\n"


def _begins_with(path: Path, text: str) -> bool:
    try:
        if path.is_symlink() or not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(text)) == text.encode()
    except OSError:
        return False
