"""The report as a file: whose it is, and which verdict it shows."""

import hashlib
import json
from pathlib import Path

from unscathed.core.record.result import Result

REPORT_FILE = "report.html"

_OPENING = "<!doctype html>\n<!-- Written by unscathed for the result "


def own_report(folder: Path) -> list[str]:
    """The name of the report in `folder`, if there is one and we wrote it."""
    return [REPORT_FILE] if _begins_with(folder / REPORT_FILE, _OPENING) else []


def mention(result: Result, folder: Path) -> list[str]:
    """The last lines of a summary. They name no report of another verdict."""
    path = folder / REPORT_FILE
    report = [f"Report: {path}"] if _begins_with(path, report_opening(result)) else []
    return [*report, f"Evidence: {folder}"]


def report_opening(result: Result) -> str:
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
