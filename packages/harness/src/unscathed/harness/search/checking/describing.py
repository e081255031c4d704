"""From a command or a job file, and the options beside it, to the job that is to be checked."""

import functools
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from unscathed.core.errors import UsageError
from unscathed.core.record.search import Job, Replica
from unscathed.core.secrets import mask
from unscathed.execution.jobs import LATEST, MASTER, NODES, OUT, RANKS, S3
from unscathed.harness.inputs.restart_command import require_same_folders
from unscathed.harness.inputs.shell_syntax import refuse_shell_syntax, split_command
from unscathed.harness.inputs.yaml_values import LineError, Scalar
from unscathed.harness.search.checking.job_secrets import secrets_of

PathLike = str | os.PathLike[str]

_RESUME_OPTION = re.compile(
    r"""["'](--(?:resume|restore|load|continue|ckpt|checkpoint)[\w-]*)["']"""
)
_RESUME_SETTING = re.compile(r"\b(?:cfg|config)\.((?:\w+\.)*(?:resume|ckpt_path)\w*)")
_LONGEST_SCRIPT = 1 << 20


def job_of(command: Sequence[PathLike], cwd: PathLike | None) -> Job:
    if isinstance(command, str) or not all(isinstance(a, str | os.PathLike) for a in command):
        raise UsageError(
            "A job's command is a list of strings, such as ['python', 'train.py', '--out', "
            f"'{OUT}'], and no shell reads it. Got {mask(repr(command))}."
        )
    refuse_shell_syntax(arguments := tuple(map(os.fsdecode, command)))
    return Job(replicas=(Replica(command=arguments),), folder=os.path.abspath(cwd or os.curdir))


def command_in(given: str | Sequence[PathLike], folder: str) -> tuple[str, ...]:
    """From a line, which is split as in a job file, or from a list."""
    if isinstance(given, str):
        line = Scalar(given)
        line.line = 1
        try:
            given = split_command(line, folder)
        except LineError as error:
            raise UsageError(f"{mask(line)!r}: {str(error).partition(': ')[2]}") from None
    if not given:
        raise UsageError("A command that was given is empty.")
    refuse_shell_syntax(arguments := tuple(map(os.fsdecode, given)))
    return arguments


def with_options(job: Job, options: Mapping[str, Any]) -> Job:
    """Those that are not None override the job file's."""
    changes = {name: value for name, value in options.items() if value is not None}
    if restart := changes.pop("restart", None):
        again = {"restart_command": command_in(restart, job.folder)}
        changes["replicas"] = tuple(replica.model_copy(update=again) for replica in job.replicas)
    if "verify" in changes:
        changes["verify"] = command_in(changes["verify"], job.folder)
    changes["env"] = job.env | {name: str(x) for name, x in changes.get("env", {}).items()}
    job = job.model_copy(update=changes)
    is_one_for_each_node = job.contract == "lossy" and job.nodes and len(job.replicas) == 1
    found = {
        "replicas": job.replicas * (job.nodes if is_one_for_each_node else 1),
        "backend": job.backend.strip().lower(),
        "resume_option": _resume_option(job),
        "folder_in_checkout": folder_in_checkout(Path(job.folder)),
    }
    return job.model_copy(update=found)


def top_of_checkout(folder: Path) -> Path | None:
    return next((top for top in (folder, *folder.parents) if (top / ".git").exists()), None)


def folder_in_checkout(folder: Path) -> str | None:
    top = top_of_checkout(folder)
    return None if top is None else str(folder.relative_to(top))


def mentions(job: Job, placeholder: str) -> bool:
    texts = (
        text for r in job.replicas for text in (*r.command, *r.env.values(), *job.env.values())
    )
    return any(placeholder in text for text in texts)


def refuse_what_cannot_run(job: Job) -> None:
    if not os.path.isdir(job.folder):
        raise UsageError(f"The job's folder {job.folder} does not exist.")
    for replica in job.replicas:
        require_same_folders(replica, job.dir)
        _refuse_misplaced_latest(replica)
    _refuse_absent_programs(job)
    _refuse_unfit_options(job)
    _refuse_unfit_nodes(job)
    if job.contract == "lossy":
        if len(job.replicas) < 2:
            raise UsageError(
                "The contract 'lossy' is for replicas that heal from each other. Describe two or "
                "more in a job file, and give that with --job."
            )
    elif not (mentions(job, OUT) or mentions(job, S3) or job.dir):
        raise UsageError(
            f"The command has no {OUT}. Put it where the job takes its checkpoint folder, as in "
            f"`--out {OUT}`, so that each run gets an empty one and your own files are safe. If "
            "the job always saves in one folder, name that with --dir."
        )


def _refuse_absent_programs(job: Job) -> None:
    commands = [*(service.command for service in job.services), *filter(None, [job.verify])]
    programs = [(command[0], job.env) for command in commands]
    for replica in job.replicas:
        own = filter(None, [replica.command, replica.restart_command])
        programs += [(command[0], {**job.env, **replica.env}) for command in own]
    for program, env in programs:
        located = os.path.join(job.folder, program) if os.sep in program else program
        if not shutil.which(located, path=env.get("PATH")):
            hint = " Give each argument on its own, with no quotes around all." * (" " in program)
            named = secrets_of(job).mask(program)
            raise UsageError(f"Cannot run {named!r}: there is no such executable.{hint}")


def _refuse_misplaced_latest(replica: Replica) -> None:
    if any(map(LATEST.search, replica.command)):
        raise UsageError("Nothing is saved at the first start. Put {latest} in --restart.")
    for match in (m for word in replica.restart_command or () for m in LATEST.finditer(word)):
        pattern = PurePosixPath(match[1] or "*")
        has_odd_stars = any("**" in part and part != "**" for part in pattern.parts)
        if pattern.is_absolute() or ".." in pattern.parts or has_odd_stars or not pattern.parts:
            raise UsageError(f"{match[0]} needs a pattern within {OUT}, as in {{latest:step_*}}.")


def _refuse_unfit_options(job: Job) -> None:
    if bool(job.ranks) != mentions(job, RANKS):
        raise UsageError(
            f"--ranks and {RANKS} go together, as in `--ranks 2,1,4 -- torchrun --nproc-per-node "
            f"{RANKS} train.py`."
        )
    if job.ranks[1:] and len(job.replicas) > 1:
        raise UsageError("--ranks is for a job with one replica.")
    if job.steps is not None and (type(job.steps) is not int or job.steps < 2):
        raise UsageError(f"--steps is {job.steps}. Give enough for two saves, and at least 2.")
    if job.steps and job.contract == "lossy":
        raise UsageError(
            "--steps cannot tell how far a replica that has healed is. Shorten the job."
        )
    if job.allow and (job.contract != "exact" or job.ranks[1:]):
        raise UsageError("--allow needs the baseline's very bits: the contract exact, on one size.")
    for pattern in job.allow:
        try:
            re.compile(pattern)
        except re.error as error:
            raise UsageError(f"--allow {pattern!r} is no regular expression: {error}.") from None


def _refuse_unfit_nodes(job: Job) -> None:
    if not job.nodes:
        if job.backend != "local" or job.address:
            raise UsageError("--backend and --address say where the nodes are. Add --nodes N.")
        for placeholder in filter(functools.partial(mentions, job), (NODES, MASTER)):
            raise UsageError(f"The command has {placeholder}, which takes --nodes N.")
    elif len(job.replicas) != (job.nodes if job.contract == "lossy" else 1):
        raise UsageError("With --nodes a job has one replica, or under 'lossy' one for each node.")
    elif mentions(job, S3):
        raise UsageError(f"{S3} is served on this machine's loopback, which no node can reach.")


def _resume_option(job: Job) -> str | None:
    """What its script seems to take for a resume, with `{latest}` unless it is a switch."""
    command = job.replicas[0].command
    for script in (Path(job.folder, word) for word in command if word.endswith(".py")):
        if not script.is_file() or script.stat().st_size > _LONGEST_SCRIPT:
            continue
        text = script.read_text(errors="replace")
        options = [m for m in _RESUME_OPTION.finditer(text) if m[1] not in command]
        for match in sorted(options, key=lambda match: "resume" not in match[1])[:1]:
            is_switch = "store_true" in text[match.end() :].partition("add_argument")[0][:300]
            return match[1] + " {latest}" * (not is_switch)
        if setting := _RESUME_SETTING.search(text):
            return f"{setting[1]}={{latest}}"
    return None
