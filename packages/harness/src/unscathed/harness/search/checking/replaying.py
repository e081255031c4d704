"""What a stored check asks to run again, here or in another checkout."""

import os
from pathlib import Path
from typing import Any

from unscathed.comparison.formats import reading_files
from unscathed.comparison.verdicts import evidence_folder, result_of_check
from unscathed.core.errors import UsageError
from unscathed.core.record.search import SEARCH_FILE, FaultPlan, Job, StoredSearch
from unscathed.harness import terminal
from unscathed.harness.search.checking.describing import top_of_checkout
from unscathed.harness.search.checking.job_secrets import whole_job


def stored_plans(folder: Path) -> tuple[Job, list[FaultPlan], bool]:
    """One plan's folder gives that plan; a check's gives its smallest failing plan, or else all.

    The last is whether every start was cold.
    """
    home = evidence_folder(folder)
    stored = StoredSearch.load(home / SEARCH_FILE)
    if home == folder:
        with reading_files():
            numbers = [cause.plan for cause in result_of_check(home).causes[:1]]
    else:
        name = folder.resolve().name
        numbers = [int(name) if name.isdecimal() else 0]
    if not all(0 < number <= len(stored.plans) for number in numbers):
        raise UsageError(f"The check in {home} has no such plan.")
    plans = [stored.plans[number - 1] for number in numbers]
    plans = plans or [plan for plan in stored.plans[: stored.tried] if plan.is_counted]
    # A plan that was run for the sake of another counts once it is asked for.
    plans = [p if p.is_counted else p.model_copy(update={"family": "shrunk plans"}) for p in plans]
    return _in_this_checkout(whole_job(stored)), plans, stored.cold


def _in_this_checkout(job: Job) -> Job:
    """The job runs in the checkout that we are in, if it was in one and its folder is here too."""
    top, inner = top_of_checkout(Path.cwd()), job.folder_in_checkout
    if (
        top is None
        or inner is None
        or not (top / inner).is_dir()
        or top / inner == Path(job.folder)
    ):
        return job
    old_top = job.folder.removesuffix(f"/{inner}") if inner != os.curdir else job.folder
    scripts = [word for word in job.replicas[0].command if word.endswith(".py")]
    moved = (top / inner / script.replace(f"{old_top}/", f"{top}/") for script in scripts)
    if os.path.isdir(job.folder) and not (scripts and all(path.exists() for path in moved)):
        return job
    terminal.note(f"Replaying in this checkout: {top / inner}")
    fields: dict[str, Any] = job.model_dump() | {"folder": str(top / inner)}
    for part in (fields, *fields["replicas"], *fields["services"]):
        for key in ("command", "restart_command", "verify"):
            if part.get(key):
                part[key] = _moved(part[key], old_top, str(top))
    return Job.model_validate(fields)


def _moved(command: list[str], old_top: str, top: str) -> list[str]:
    """A program that is not at its path here, such as a runner's Python, is sought by name."""
    program, *arguments = (word.replace(f"{old_top}/", f"{top}/") for word in command)
    is_elsewhere = os.path.isabs(program) and not os.path.exists(program)
    return [os.path.basename(program) if is_elsewhere else program, *arguments]
