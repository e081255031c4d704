"""Judging whatever a folder holds: a scenario's run, or the search of `check` or `explore`."""

import os
from collections.abc import Iterable
from pathlib import Path

from unscathed.comparison.checks import CHECKS
from unscathed.comparison.checks.protocol import Check
from unscathed.comparison.formats.sources import reading_files
from unscathed.comparison.verdicts.of_check import result_of_check
from unscathed.comparison.verdicts.of_exploration import result_of_exploration
from unscathed.comparison.verdicts.of_run import result_of_run
from unscathed.core.errors import UnreadableError
from unscathed.core.record.exploration import EXPLORATION_FILE, Exploration
from unscathed.core.record.plan import PLAN_FILE
from unscathed.core.record.result import Result
from unscathed.core.record.search import SEARCH_FILE


def verify(folder: str | os.PathLike[str], more_checks: Iterable[Check] = ()) -> Result:
    """Judge a stored run or search again, from its record alone. Writes nothing."""
    folder = evidence_folder(Path(folder))
    with reading_files():
        if holds_check(folder):
            return result_of_check(folder)
        result = result_of_run(folder, CHECKS | {check.name: check for check in more_checks})
    if (explored := folder / EXPLORATION_FILE).exists():
        return result_of_exploration(result, Exploration.load(explored))
    return result


def holds_check(folder: Path) -> bool:
    return (folder / SEARCH_FILE).is_file()


def evidence_folder(folder: Path) -> Path:
    """The folder that has the result. For one plan of a check, that is the check's."""
    parent = folder.resolve().parent
    if parent.name == "target" and holds_check(parent.parent):
        return parent.parent
    if not folder.is_dir():
        raise UnreadableError(f"{folder} is not a folder. Give the folder of a run.")
    if not holds_check(folder) and not (folder / PLAN_FILE).exists():
        raise UnreadableError(f"{folder} is not the folder of a run: it has no {PLAN_FILE}.")
    return folder
