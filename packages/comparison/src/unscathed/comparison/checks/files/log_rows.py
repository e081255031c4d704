"""Whether a resume has erased rows of a log.

Rows are counted by their form, since their numbers may hold a time. All logs count together, since
a job may rotate them, or begin a new one at each start.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from unscathed.comparison.checks.protocol import ERASED, Finding, note, wrong
from unscathed.comparison.history.inferred.expected_files import ExpectedFiles
from unscathed.core.record.search import StoredFile
from unscathed.core.text import plural, template


def check_rows(expected: ExpectedFiles, files: Sequence[StoredFile]) -> Iterator[Finding]:
    logs = [file for file in expected.final.values() if expected.is_log(file)]
    usual = [_final_rows(run) for run in (expected.files, *expected.others)]
    found = _final_rows(files)
    for log in logs:
        forms = (log.rows or {}).keys()
        lacking = {form: min(rows[form] for rows in usual) - found[form] for form in forms}
        for old in (file for file in files if not file.is_final and file.rows):
            gone = sum(
                min(count, max(lacking.get(f, 0), 0)) for f, count in (old.rows or {}).items()
            )
            if gone and template(old.path) == template(log.path):
                message = f"the resume erased {plural(gone, 'row')} of the log {old.path}"
                yield wrong(message, kind=ERASED, may_be_chance=True)
        name = template(log.path)
        if any(count > 0 for count in lacking.values()):
            yield note(f"The log {name} lacks rows that a fault caught before they were written.")
        if any(found[form] > max(rows[form] for rows in usual) > 1 for form in forms):
            yield note(f"The log {name} repeats the rows of steps that are made again.")


def _final_rows(files: Iterable[StoredFile]) -> Counter[str]:
    rows = Counter[str]()
    for file in files:
        rows.update(file.rows if file.is_final else None)
    return rows
