"""From what a user asks for to a judged folder."""

import contextlib
import functools
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.comparison.formats import reading_files
from unscathed.comparison.verdicts import evidence_folder, holds_check, result_of_check
from unscathed.core.errors import UsageError
from unscathed.core.faults.fault import Fault
from unscathed.core.faults.kinds import ALL_KINDS
from unscathed.core.record.base import Contract
from unscathed.core.record.result import SearchResult
from unscathed.core.record.search import SEARCH_FILE, Job, Replica, StoredSearch
from unscathed.core.secrets import mask
from unscathed.core.text import printable, unknown
from unscathed.execution.backends import NODE_BACKENDS, BackendChoice
from unscathed.execution.guarding import Filter
from unscathed.execution.jobs import MASTER, NODES, OUT, RANKS, S3
from unscathed.harness.inputs.job_file import CONTRACTS, kinds_in, load_job, node_count, sizes_in
from unscathed.harness.inputs.restart_command import require_same_folders
from unscathed.harness.inputs.shell_syntax import refuse_shell_syntax
from unscathed.harness.report.publishing import publish
from unscathed.harness.results.folders import new_folder
from unscathed.harness.results.summary import summarize
from unscathed.harness.search.checking.aiming import require_fit_for_a_check
from unscathed.harness.search.checking.job_secrets import secrets_of, whole_job
from unscathed.harness.search.checking.probe_installer import installed_probe
from unscathed.harness.search.checking.subject import Scope, UnmodifiedJob
from unscathed.harness.search.loop import Search

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class CheckedJob:
    """True if it passed. Its text is what `unscathed check` prints."""

    result: SearchResult
    folder: Path

    def __bool__(self) -> bool:
        return self.result.verdict == "pass"

    def __repr__(self) -> str:
        return printable(summarize(self.result, self.folder))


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
    faults: Sequence[str | Fault] = (),
    kinds: str | Sequence[str] = (),
    emulate_cuda: bool = False,
    ranks: str | Sequence[int] = (),
    nodes: int | None = None,
    backend: str | None = None,
    address: str | None = None,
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
    if faults or kinds:
        specs = [faults] if isinstance(faults, str | Fault) else faults
        given = tuple(Fault.parse(str(spec)) for spec in specs)
        described = described.model_copy(update={"faults": given, "kinds": kinds_in(kinds)})
    if emulate_cuda:
        described = described.model_copy(update={"emulate_cuda": True})
    if ranks:
        described = described.model_copy(update={"ranks": sizes_in(ranks)})
    count = None if nodes is None else node_count(nodes)
    placing = {"nodes": count, "backend": backend, "address": address}
    described = described.model_copy(update={k: v for k, v in placing.items() if v is not None})
    return _check(described, out, Scope(budget, plans, cold))


def replay_check(folder: Path, out: Path | None, budget: float | None) -> CheckedJob:
    """One plan's folder gives that plan; a check's gives its smallest failing plan, or else all."""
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
    if bool(job.ranks) != _mentions(job, RANKS):
        raise UsageError(
            f"--ranks and {RANKS} go together, as in `--ranks 2,1,4 -- torchrun --nproc-per-node "
            f"{RANKS} train.py`."
        )
    _refuse_unfit_nodes(job)
    if job.ranks[1:] and len(job.replicas) > 1:
        raise UsageError("--ranks is for a job with one replica.")
    if job.contract == "lossy":
        if len(job.replicas) < 2:
            raise UsageError(
                "The contract 'lossy' is for replicas that heal from each other. Describe two or "
                "more in a job file, and give that with --job."
            )
    elif not (_mentions(job, OUT) or _mentions(job, S3)):
        raise UsageError(
            f"The command has no {OUT}. Put it where the job takes its checkpoint folder, as in "
            f"`--out {OUT}`, so that each run gets an empty one and your own files are safe."
        )


def _refuse_unfit_nodes(job: Job) -> None:
    if not job.nodes:
        if job.backend != "local" or job.address:
            raise UsageError("--backend and --address say where the nodes are. Add --nodes N.")
        for placeholder in filter(functools.partial(_mentions, job), (NODES, MASTER)):
            raise UsageError(f"The command has {placeholder}, which takes --nodes N.")
    elif len(job.replicas) != (job.nodes if job.contract == "lossy" else 1):
        raise UsageError("With --nodes a job has one replica, or under 'lossy' one for each node.")
    elif _mentions(job, S3):
        raise UsageError(f"{S3} is served on this machine's loopback, which no node can reach.")


def _mentions(job: Job, placeholder: str) -> bool:
    texts = (
        text for r in job.replicas for text in (*r.command, *r.env.values(), *job.env.values())
    )
    return any(placeholder in text for text in texts)


def _filter_for(job: Job, scope: Scope) -> Filter:
    faults = (*job.faults, *(fault for plan in scope.plans or () for fault in plan.faults))
    kinds = {*job.kinds, *(fault.kind for fault in faults)}
    return Filter(
        sees_lookups=bool(kinds & {"late_file", ALL_KINDS}), sees_requests=_mentions(job, S3)
    )


def _check(job: Job, out: PathLike | None, scope: Scope) -> CheckedJob:
    if job.contract == "lossy" and job.nodes and len(job.replicas) == 1:
        job = job.model_copy(update={"replicas": job.replicas * job.nodes})
    job = job.model_copy(update={"backend": job.backend.strip().lower()})
    device = "cpu" if job.emulate_cuda else "auto"
    backend = BackendChoice.checked(job.backend, job.address, device, among=NODE_BACKENDS)
    _refuse_what_cannot_run(job)
    require_fit_for_a_check(job)
    with new_folder(None if out is None else Path(out), "check") as folder:
        try:
            shared = None if job.backend == "local" else folder
            with (
                installed_probe(_filter_for(job, scope), shared) as installer,
                installer.on_nodes(backend, job.nodes, [job.folder])
                if job.nodes
                else contextlib.nullcontext(),
            ):
                Search(UnmodifiedJob(installer, job, folder, scope)).run()
        except KeyboardInterrupt as interrupt:
            if holds_check(folder):
                raise InterruptedCheck(_concluded(folder)) from interrupt
            raise
        return _concluded(folder)


def _concluded(folder: Path) -> CheckedJob:
    result = publish(folder)
    assert isinstance(result, SearchResult)
    return CheckedJob(result, folder)
