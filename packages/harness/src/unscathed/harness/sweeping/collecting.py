"""Joining the results under a folder to a plan. The plan says what is counted."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from unscathed.core.errors import UnreadableError
from unscathed.core.record.plan import PLAN_FILE
from unscathed.core.record.result import RESULT_FILE
from unscathed.core.text import brief, listing
from unscathed.harness.sweeping.jobs import EARLIER, Job
from unscathed.harness.sweeping.rates import Collection
from unscathed.harness.sweeping.reports import Outcome, load_report, one_line, outcome_in


def collect(jobs: Sequence[Job], results: Path, *, any_version: bool = False) -> Collection:
    if not results.is_dir():
        raise UnreadableError(f"{results} is not a folder. Give the one that holds the results.")
    planned = {job.id for job in jobs}
    claims: dict[str, list[Path]] = defaultdict(list)
    ignored: list[str] = []
    for folder in _result_folders(results, ignored):
        try:
            job_id = load_report(folder).job_id
        except UnreadableError as error:
            # It may have been a failure, so it counts against the job whose folder it is in.
            if owner := next((part for part in reversed(folder.parts) if part in planned), None):
                claims[owner].append(folder)
            else:
                ignored.append(str(error))
            continue
        if job_id in planned:
            claims[job_id].append(folder)
        elif job_id is None:
            ignored.append(f"{folder / RESULT_FILE} has no job_id.")
        else:
            ignored.append(f"{folder / RESULT_FILE} is of '{brief(job_id, 120)}', not in the plan.")
    outcomes = [_outcome(job, claims[job.id], results, any_version) for job in jobs]
    return Collection(outcomes, list(map(one_line, ignored)))


def _result_folders(root: Path, ignored: list[str]) -> Iterator[Path]:
    pending = [root]
    while pending:
        folder = pending.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            ignored.append(f"Cannot read {folder}: {error.strerror}.")
            continue
        for entry in entries:
            is_superseded_or_a_draft = entry.name == EARLIER or entry.name.startswith(".writing-")
            if entry.name == RESULT_FILE:
                yield folder
            elif entry.is_dir(follow_symlinks=False) and not is_superseded_or_a_draft:
                pending.append(Path(entry.path))
            elif entry.is_symlink() and os.path.exists(Path(entry.path, RESULT_FILE)):
                ignored.append(f"{entry.path} is a link, and links are not followed.")


def _outcome(job: Job, folders: Sequence[Path], results: Path, any_version: bool) -> Outcome:
    outcomes = [outcome_in(folder, job, any_version=any_version) for folder in folders]
    if not outcomes:
        was_begun = os.path.exists(results / job.id / PLAN_FILE)
        reason = "It was cut short, or is still running." if was_begun else "It never reported."
        return Outcome(job, "missing", reason)
    if len(outcomes) == 1:
        return outcomes[0]
    reason = one_line(f"It has {len(folders)} results, in {listing(folders, at_most=3)}. Keep one.")
    has_failed = any(outcome.status == "failed" for outcome in outcomes)
    return Outcome(job, "failed" if has_failed else "inconclusive", reason)
