"""From a run folder to its result."""

import os
from pathlib import Path

from unscathed.comparison.checks import CHECKS
from unscathed.comparison.checks.protocol import Finding, unproven
from unscathed.comparison.formats.sources import reading_files
from unscathed.comparison.stored_run import StoredRun
from unscathed.comparison.timing import fault_results, goodput, median_step
from unscathed.core.record.result import CheckResult, Result, Verdict

_WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")


def verify(folder: str | os.PathLike[str]) -> Result:
    """Judge a stored run by the checks that its plan fixed. Writes nothing."""
    run = StoredRun(Path(folder))
    with reading_files():
        findings = {name: _apply(name, run) for name in dict.fromkeys(("record", *run.plan.checks))}
    verdicts = {finding.verdict for finding in findings.values()}
    checks = [
        CheckResult(name=n, verdict=f.verdict, message=f.message) for n, f in findings.items()
    ]
    checks += [
        CheckResult(name=name, verdict="skipped", message=reason)
        for name, reason in run.plan.skipped.items()
        if name not in findings
    ]
    return Result(
        # A whole record that nothing was asked of proves nothing.
        verdict=min(verdicts, key=_WORST_FIRST.index) if len(findings) > 1 else "inconclusive",
        contract=run.plan.contract,
        scenario=run.plan.scenario,
        mode=run.plan.mode,
        step_s=(step_s := median_step(run)),
        goodput=goodput(run, step_s),
        checks=tuple(checks),
        faults=tuple(fault_results(run)),
        first_divergence=next((f.divergence for f in findings.values() if f.divergence), None),
    )


def _apply(name: str, run: StoredRun) -> Finding:
    if name not in CHECKS:
        return unproven("this release of unscathed does not have that check")
    return CHECKS[name](run)
