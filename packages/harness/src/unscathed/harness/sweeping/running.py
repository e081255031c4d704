"""Running jobs on this machine, one after another, each in the folder named by its id."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unscathed.core.errors import UnscathedError, UsageError
from unscathed.core.record.plan import PLAN_FILE
from unscathed.core.record.result import RESULT_FILE, CheckResult, Result
from unscathed.execution.backends import ADDRESS_VARIABLE
from unscathed.harness import terminal
from unscathed.harness.results import folders
from unscathed.harness.results.junit import JUNIT_FILE, junit_xml
from unscathed.harness.scenarios.reference import reference_driver
from unscathed.harness.sweeping.jobs import Job
from unscathed.harness.sweeping.reports import Outcome, one_line, outcome_in, stored_options
from unscathed.harness.sweeping.source import source_digests


@dataclass(kw_only=True)
class Sweep:
    out: Path
    device: str = "auto"
    address: str | None = None
    timeout_s: float | None = None
    retry_failed: bool = False
    # Errors in unscathed itself, which end the command only after the other jobs have run.
    errors: list[Exception] = field(default_factory=list)

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        if self.timeout_s is not None and not self.timeout_s > 0:
            raise UsageError(f"--timeout is {self.timeout_s:g}. Use more than 0 seconds.")
        if self.out.exists() and not self.out.is_dir():
            raise UsageError(f"{self.out} is a file. Give --out a folder.")
        for job in jobs:
            _require_ours(self.out / job.id)
        self.out.mkdir(parents=True, exist_ok=True)
        outcomes = []
        for number, job in enumerate(jobs, start=1):
            kept = self._finished(job)
            terminal.note(f"Job {number} of {len(jobs)}: {job.id}{', done before' if kept else ''}")
            outcomes.append(kept or self._run(job))
        return outcomes

    def _finished(self, job: Job) -> Outcome | None:
        """The outcome of an earlier run of the job, if that still stands."""
        # A failure stays unless asked for, since trying until it passes would hide a rare bug.
        outcome = outcome_in(self.out / job.id, job)
        if outcome.status not in (["passed"] if self.retry_failed else ["passed", "failed"]):
            return None
        options = stored_options(self.out / job.id)
        ran_on = options and (options.device, options.job_address)
        return outcome if ran_on == (self.device, self._address_for(job)) else None

    def _address_for(self, job: Job) -> str | None:
        if job.backend != "ray":
            return None
        return self.address or os.environ.get(ADDRESS_VARIABLE) or None

    def _run(self, job: Job) -> Outcome:
        folder = self.out / job.id
        try:
            # First of all, so that no old verdict outlives an attempt that is cut short.
            self._clear(folder)
        except UsageError as error:
            return Outcome(job, "missing", one_line(str(error)))
        try:
            address, digests = self._address_for(job), source_digests()
            options = job.options(device=self.device, job_address=address, source_digests=digests)
            reference_driver(options, self.timeout_s, address=address).run(folder)
        except (UnscathedError, OSError) as error:
            return _without_verdict(job, folder, str(error))
        except Exception as error:
            self.errors.append(error)
            return _without_verdict(job, folder, f"An error in unscathed: {error!r}")
        return outcome_in(folder, job)

    def _clear(self, folder: Path) -> None:
        with folders.occupied(folder):
            if any(folder.iterdir()):
                earlier = folders.set_aside(self.out, [folder.name])
                terminal.note(f"Moved what an earlier run left to {earlier}")


def _require_ours(folder: Path) -> None:
    if not os.path.lexists(folder):
        return
    if folder.is_dir() and not folder.is_symlink():
        names = {name for name in os.listdir(folder) if not name.startswith(".writing-")}
        if not names or names & {PLAN_FILE, RESULT_FILE}:
            return
    raise UsageError(f"{folder} is not the folder of a run. Move it, or give --out another folder.")


def _without_verdict(job: Job, folder: Path, reason: str) -> Outcome:
    """Store why a job could not run, so that it differs from one that never reported."""
    result = Result(
        verdict="inconclusive",
        contract="exact",
        scenario=job.scenario,
        mode=job.mode,
        job_id=job.id,
        step_s=None,
        checks=(CheckResult(name="ran", verdict="inconclusive", message=reason),),
        faults=(),
        first_divergence=None,
    )
    try:
        with folders.occupied(folder):
            folders.set_aside(folder, [RESULT_FILE, JUNIT_FILE])
            result.store(folder / RESULT_FILE)
            (folder / JUNIT_FILE).write_text(junit_xml(result), encoding="utf-8")
    except (UsageError, OSError) as error:
        return Outcome(job, "missing", one_line(f"{reason} No result was stored: {error}"))
    return Outcome(job, "inconclusive", one_line(f"ran: {reason}"))
