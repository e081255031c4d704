"""Saves that the guard did not see, and that no fault could therefore strike."""

from collections.abc import Collection, Iterator

from unscathed.comparison.checks.protocol import Findings, unproven
from unscathed.comparison.history.inferred.expected_files import ExpectedFiles, float_tensors
from unscathed.comparison.history.inferred.run import Expectations
from unscathed.comparison.history.inferred.saves import is_read
from unscathed.core.text import listing, template

_NEVER_SAVES = (
    "the job never saves in {out} or {s3} before its last step, so there is nothing to resume "
    "from. Make it save its checkpoints there, and at least twice"
)


def saves_can_be_struck(expected: Expectations) -> Findings:
    baseline, files = expected.baseline, expected.files
    # What a job writes before its first update may be just the start of a log.
    is_midway = any(save.position for save in baseline.saves)
    if not is_midway and not (baseline.saves and files.has_early_save):
        yield unproven(_unseen(files, read_back=None) or _NEVER_SAVES, ends_judging=True)
    if unseen := _unseen(files, expected.read_back):
        yield unproven(unseen)
    return ""


def _unseen(expected: ExpectedFiles, read_back: Collection[str] | None) -> str | None:
    """Names the models, and the files that a restart reads, whose saves were not seen.

    Without `read_back`, any binary file counts.
    """
    reasons = dict(_reasons(expected, read_back))
    if not reasons:
        return None
    which = listing((f"{path} {how}" for path, how in reasons.items()), at_most=2)
    return f"a save was not seen, so no fault struck it: {which}"


def _reasons(
    expected: ExpectedFiles, read_back: Collection[str] | None
) -> Iterator[tuple[str, str]]:
    for file in expected.files:
        is_wanted = file.rows is None if read_back is None else is_read(file.path, read_back)
        if not (is_wanted or float_tensors(file)):
            continue
        if file.is_mapped:
            yield template(file.path), "is written through a mapping that is too large to follow"
        elif file.is_unexplained:
            yield template(file.path), "is written past the calls that we see, as with io_uring"
