"""What a job's folder says, and whether that is an answer to the job as planned."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from unscathed.core.errors import UnreadableError
from unscathed.core.record.base import Document
from unscathed.core.record.plan import OPTIONS_FILE
from unscathed.core.record.result import RESULT_FILE, CheckResult, Verdict
from unscathed.core.text import brief, listing
from unscathed.harness.scenarios.reference import Options
from unscathed.harness.sweeping.jobs import USUAL_MODEL, Job
from unscathed.harness.sweeping.source import changed_packages

Status = Literal["passed", "failed", "inconclusive", "missing"]
_STATUSES: dict[Verdict, Status] = {
    "pass": "passed",
    "fail": "failed",
    "inconclusive": "inconclusive",
}
D = TypeVar("D", bound=Document)


class _Check(CheckResult):
    message: str = ""


class Report(Document):
    """As much of a result.json as a sweep reads. A user's own script may write no more."""

    verdict: Verdict
    job_id: str | None = None
    scenario: str | None = None
    mode: str | None = None
    checks: tuple[_Check, ...] = ()


@dataclass(frozen=True)
class Outcome:
    job: Job
    status: Status
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.status:<12}  {self.job.id}  {self.reason}".rstrip()


def load_report(folder: Path) -> Report:
    return _load(Report, folder / RESULT_FILE)


def stored_options(folder: Path) -> Options | None:
    path = folder / OPTIONS_FILE
    return _load(Options, path) if os.path.lexists(path) else None


def outcome_in(folder: Path, job: Job, *, any_version: bool = False) -> Outcome:
    """A job's outcome by its folder. It is missing if the result is unreadable or another's."""
    try:
        report, options = load_report(folder), stored_options(folder)
    except UnreadableError as error:
        return Outcome(job, "missing", one_line(str(error)))
    if mismatch := _mismatch(job, report, options):
        return Outcome(job, "missing", one_line(f"{folder} holds another job: {mismatch}."))
    made_by = options.source_digests if options and not any_version else None
    if changed := changed_packages(made_by or {}):
        reason = f"{folder} is stale: unscathed's {listing(changed)} changed since it was run."
        return Outcome(job, "missing", one_line(reason))
    not_passed = [check for check in report.checks if check.verdict in ("fail", "inconclusive")]
    not_passed.sort(key=lambda check: check.verdict != "fail")
    reason = one_line(f"{not_passed[0].name}: {not_passed[0].message}") if not_passed else ""
    if report.verdict == "pass" and not_passed:
        return Outcome(job, "inconclusive", f"Its result says pass, but not its check {reason}")
    return Outcome(job, _STATUSES[report.verdict], reason)


def one_line(text: str) -> str:
    return brief(" ".join(text.split()), 500)


def _load(kind: type[D], path: Path) -> D:
    # Opening a pipe would wait for ever.
    if os.path.exists(path) and not os.path.isfile(path):
        raise UnreadableError(f"{path} is not a file.")
    return kind.load(path)


def _mismatch(job: Job, report: Report, options: Options | None) -> str | None:
    planned = job.options()
    found: list[tuple[str, object]] = [("job_id", report.job_id)]
    found += [(name, value) for name in ("scenario", "mode") if (value := getattr(report, name))]
    if options:
        # These say where it ran and what ran it, which a plan leaves open.
        free = {"device", "job_address", "source_digests"}
        free |= {"model"} if _is_same_model(job, options) else set()
        found += [(name, value) for name, value in options if name not in free]
    for name, value in found:
        if value != (wanted := getattr(planned, name)):
            return f"its {name} is {brief(str(value), 120)}, not {wanted}"
    return None


def _is_same_model(job: Job, options: Options) -> bool:
    """Whether the absolute path that a run stored is the model's folder that the job names."""
    if job.model == USUAL_MODEL or not options.model or not os.path.isabs(options.model):
        return False
    parts = tuple(part for part in Path(job.model).parts if part != "..")
    return Path(options.model).parts[-len(parts) :] == parts
