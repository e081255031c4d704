"""Saves that the probe did not see, and that no fault could therefore strike."""

from collections.abc import Collection, Iterator

from unscathed.comparison.checks.protocol import Findings, unproven
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.expected_files import ExpectedFiles, float_tensors
from unscathed.comparison.history.inferred.run import Expectations
from unscathed.comparison.history.inferred.saves import is_read, template
from unscathed.core.record.search import StoredFile
from unscathed.core.text import listing

_NEVER_SAVES = (
    "the job never saves in {out} before its last step, so there is nothing to resume from. "
    "Make it save its checkpoints there, and at least twice"
)


def saves_can_be_struck(expected: Expectations) -> Findings:
    baseline, files = expected.baseline, expected.files
    # What a job writes before its first update may be just the start of a log.
    is_midway = any(save.position for save in baseline.saves)
    if not is_midway and not (baseline.saves and files.has_early_save):
        yield unproven(_unseen(baseline, files, read_back=None) or _NEVER_SAVES, ends_judging=True)
    if unseen := _unseen(baseline, files, expected.read_back):
        yield unproven(unseen)
    return ""


def _unseen(
    baseline: Baseline, expected: ExpectedFiles, read_back: Collection[str] | None
) -> str | None:
    """Names the models, and the files that a restart reads, whose saves were not seen.

    Without `read_back`, any binary file counts.
    """
    reasons = dict(_reasons(baseline, expected, read_back))
    if not reasons:
        return None
    which = listing((f"{path} {how}" for path, how in reasons.items()), at_most=2)
    return f"a save was not seen, so no fault struck it: {which}"


def _reasons(
    baseline: Baseline, expected: ExpectedFiles, read_back: Collection[str] | None
) -> Iterator[tuple[str, str]]:
    processes = baseline.processes.values()
    trainers = {process.pid for process in processes}
    noticed = {(event.op, event.path) for process in processes for event in process.files}
    for file in expected.files:
        is_setup = not expected.position(file.written) and not file.is_mapped
        is_wanted = file.rows is None if read_back is None else is_read(file.path, read_back)
        if is_setup or not (is_wanted or float_tensors(file)) or expected.is_log(file):
            continue
        if file.is_mapped:
            yield template(file.path), "is written through mmap"
        elif not trainers.issuperset(file.writers):
            yield template(file.path), "is written by another process than the one that trains"
        elif file.writers and not _was_noticed(file, noticed):
            yield template(file.path), "is appended to, or written by native code"


def _was_noticed(file: StoredFile, noticed: set[tuple[str, str]]) -> bool:
    op = "rename" if file.was_moved_in else "write"
    return any((op, name) in noticed for name in file.names)
