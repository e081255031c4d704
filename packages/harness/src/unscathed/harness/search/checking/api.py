"""From what a user asks for to a judged folder."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unscathed.comparison.verdicts import holds_check
from unscathed.core.errors import UsageError
from unscathed.core.faults.fault import Fault
from unscathed.core.faults.kinds import ALL_KINDS
from unscathed.core.record.base import Contract
from unscathed.core.record.result import SearchResult
from unscathed.core.record.search import Job
from unscathed.core.text import printable, unknown
from unscathed.execution.backends import NODE_BACKENDS, BackendChoice
from unscathed.execution.guarding import Filter
from unscathed.execution.jobs import S3
from unscathed.harness.inputs.job_file import CONTRACTS, kinds_in, load_job, node_count, sizes_in
from unscathed.harness.report.publishing import publish
from unscathed.harness.results.folders import new_folder, runs_folder
from unscathed.harness.results.summary import summarize
from unscathed.harness.search.checking.aiming import require_fit_for_a_check
from unscathed.harness.search.checking.describing import (
    PathLike,
    job_of,
    mentions,
    refuse_what_cannot_run,
    with_options,
)
from unscathed.harness.search.checking.out_folder import require_usable_dir
from unscathed.harness.search.checking.probe_installer import installed_probe
from unscathed.harness.search.checking.replaying import stored_plans
from unscathed.harness.search.checking.subject import Scope, UnmodifiedJob
from unscathed.harness.search.loop import Search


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
    env: Mapping[str, str] | None = None,
    cwd: PathLike | None = None,
    budget: float | None = None,
    plans: int | None = None,
    fail_fast: bool = False,
    jobs: int | None = None,
    contract: Contract | None = None,
    cold: bool = False,
    faults: Sequence[str | Fault] = (),
    kinds: str | Sequence[str] = (),
    emulate_cuda: bool = False,
    restart: str | Sequence[PathLike] | None = None,
    dir: PathLike | None = None,
    steps: int | None = None,
    allow: str | Sequence[str] = (),
    verify: str | Sequence[PathLike] | None = None,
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
    if contract is not None and contract not in CONTRACTS:
        raise UsageError(unknown("contract", str(contract), CONTRACTS))
    described = job_of(command, cwd) if job is None else load_job(Path(job))
    options: dict[str, Any] = {
        "folder": cwd and os.path.abspath(cwd),
        "env": env,
        "contract": contract,
        "emulate_cuda": emulate_cuda or None,
        "restart": restart,
        "dir": None if dir is None else os.fspath(dir),
        "steps": steps,
        "allow": tuple([allow] if isinstance(allow, str) else allow) or None,
        "verify": verify,
        "ranks": sizes_in(ranks) if ranks else None,
        "nodes": None if nodes is None else node_count(nodes),
        "backend": backend,
        "address": address,
    }
    if faults or kinds:
        specs = [faults] if isinstance(faults, str | Fault) else faults
        options["faults"] = tuple(Fault.parse(str(spec)) for spec in specs)
        options["kinds"] = kinds_in(kinds)
    scope = Scope(budget, plans, cold, jobs=jobs, fail_fast=fail_fast or described.fails_fast)
    return _check(
        with_options(described, options), out, replace(scope, jobs=jobs or described.jobs)
    )


def replay_check(folder: Path, out: Path | None, budget: float | None) -> CheckedJob:
    job, plans, cold = stored_plans(folder)
    return _check(job, out, Scope(budget, cold=cold, plans=plans))


def _filter_for(job: Job, scope: Scope) -> Filter:
    faults = (*job.faults, *(fault for plan in scope.plans or () for fault in plan.faults))
    kinds = {*job.kinds, *(fault.kind for fault in faults)}
    return Filter(
        sees_lookups=bool(kinds & {"late_file", ALL_KINDS}), sees_requests=mentions(job, S3)
    )


def _check(job: Job, out: PathLike | None, scope: Scope) -> CheckedJob:
    device = "cpu" if job.emulate_cuda else "auto"
    backend = BackendChoice.checked(job.backend, job.address, device, among=NODE_BACKENDS)
    refuse_what_cannot_run(job)
    require_fit_for_a_check(job)
    require_usable_dir(job, Path(out) if out else runs_folder())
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
