"""From what a user asks for to a judged folder."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.comparison.formats import reading_files
from unscathed.comparison.verdicts import verify_search
from unscathed.core.errors import UsageError
from unscathed.core.record.base import Contract
from unscathed.core.record.search import SEARCH_FILE, SHRINKING, Job, Replica, Search, SearchResult
from unscathed.core.secrets import mask
from unscathed.core.text import printable, unknown
from unscathed.execution.jobs import OUT
from unscathed.harness.inputs.job_file import CONTRACTS, load_job
from unscathed.harness.inputs.restart_command import require_same_folders
from unscathed.harness.inputs.shell_syntax import refuse_shell_syntax
from unscathed.harness.results.folders import occupied, require_empty, resolve_dump_dir
from unscathed.harness.results.junit import store_result
from unscathed.harness.search.budget import require_sound_budget
from unscathed.harness.search.checking.job_secrets import secrets_of, whole_job
from unscathed.harness.search.checking.subject import Scope, search
from unscathed.harness.search.checking.summary import summarize_search

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class CheckedJob:
    """True if it passed. Its text is what `unscathed check` prints."""

    result: SearchResult
    folder: Path

    def __bool__(self) -> bool:
        return self.result.verdict == "pass"

    def __repr__(self) -> str:
        return printable(summarize_search(self.result, self.folder))


class InterruptedCheck(KeyboardInterrupt):
    """Ctrl-C, with the verdict on the plans that were tried before it."""

    def __init__(self, checked: CheckedJob) -> None:
        super().__init__(checked)
        self.checked = checked


def check_job(
    command: Sequence[PathLike] = (),
    *,
    job: PathLike | None = None,
    out: PathLike | None = None,
    budget: float | None = None,
    plans: int | None = None,
    contract: Contract | None = None,
    cold: bool = False,
) -> CheckedJob:
    """Check `command`, or the job that the file `job` describes, as `unscathed check` does."""
    if bool(command) == (job is not None):
        raise UsageError(
            "Give either the job's command, as in `unscathed check -- python train.py --out "
            "{out}`, or a job file with --job."
        )
    described = _job_of(command) if job is None else load_job(Path(job))
    if contract is not None:
        if contract not in CONTRACTS:
            raise UsageError(unknown("contract", str(contract), CONTRACTS))
        described = described.model_copy(update={"contract": contract})
    require_sound_budget(budget, plans)
    return _check(described, out, Scope(budget, plans, cold))


def holds_check(folder: Path) -> bool:
    return (folder / SEARCH_FILE).is_file()


def holds_plan(folder: Path) -> bool:
    """Whether it is the folder of one plan of a check."""
    folder = folder.resolve()
    return folder.parent.name == "target" and holds_check(folder.parent.parent)


def judge_check(folder: Path) -> CheckedJob:
    with reading_files():
        return CheckedJob(verify_search(folder), folder)


def replay_check(folder: Path, out: Path | None, budget: float | None) -> CheckedJob:
    """One plan's folder gives that plan; a check's gives its smallest failing plan, or else all."""
    numbers: list[int] = []
    if holds_plan(folder):
        folder = folder.resolve()
        numbers, folder = [int(folder.name) if folder.name.isdecimal() else 0], folder.parent.parent
    stored = Search.load(folder / SEARCH_FILE)
    numbers = numbers or [cause.plan for cause in judge_check(folder).result.causes[:1]]
    if not all(0 < number <= len(stored.plans) for number in numbers):
        raise UsageError(f"The check in {folder} has no such plan.")
    plans = [stored.plans[number - 1] for number in numbers] or list(stored.plans[: stored.tried])
    # The shrinker's plans count as tried only where they are asked for.
    asked = {"family": "shrunk plans"}
    plans = [plan.model_copy(update=asked) if plan.family == SHRINKING else plan for plan in plans]
    return _check(whole_job(stored), out, Scope(budget, cold=stored.cold, plans=plans))


def _job_of(command: Sequence[PathLike]) -> Job:
    if isinstance(command, str) or not all(isinstance(a, str | os.PathLike) for a in command):
        raise UsageError(
            "A job's command is a list of strings, such as ['python', 'train.py', '--out', "
            f"'{OUT}'], and no shell reads it. Got {mask(repr(command))}."
        )
    refuse_shell_syntax(arguments := tuple(map(os.fsdecode, command)))
    return Job(replicas=(Replica(command=arguments),), folder=os.getcwd())


def _refuse_what_cannot_run(job: Job) -> None:
    if not os.path.isdir(job.folder):
        raise UsageError(f"The job's folder {job.folder} does not exist.")
    for replica in job.replicas:
        require_same_folders(replica)
    programs = [(service.command[0], job.env) for service in job.services]
    for replica in job.replicas:
        commands = filter(None, [replica.command, replica.restart_command])
        programs += [(command[0], {**job.env, **replica.env}) for command in commands]
    for program, env in programs:
        located = os.path.join(job.folder, program) if os.sep in program else program
        if not shutil.which(located, path=env.get("PATH")):
            hint = " Give each argument on its own, with no quotes around all." * (" " in program)
            named = secrets_of(job).mask(program)
            raise UsageError(f"Cannot run {named!r}: there is no such executable.{hint}")
    if job.contract == "lossy":
        if len(job.replicas) < 2:
            raise UsageError(
                "The contract 'lossy' is for replicas that heal from each other. Describe two or "
                "more in a job file, and give that with --job."
            )
    elif not any(
        OUT in text
        for r in job.replicas
        for text in (*r.command, *r.env.values(), *job.env.values())
    ):
        raise UsageError(
            f"The command has no {OUT}. Put it where the job takes its checkpoint folder, as in "
            f"`--out {OUT}`, so that each run gets an empty one and your own files are safe."
        )


def _check(job: Job, out: PathLike | None, scope: Scope) -> CheckedJob:
    _refuse_what_cannot_run(job)
    folder = resolve_dump_dir("check") if out is None else Path(out)
    with occupied(folder, remove_if_unused=out is None):
        require_empty(folder)
        try:
            search(job, folder, scope)
        except KeyboardInterrupt as interrupt:
            if holds_check(folder):
                raise InterruptedCheck(_conclude(folder)) from interrupt
            raise
        return _conclude(folder)


def _conclude(folder: Path) -> CheckedJob:
    checked = judge_check(folder)
    store_result(checked.result, folder)
    return checked
