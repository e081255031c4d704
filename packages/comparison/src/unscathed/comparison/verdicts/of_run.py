"""From a run folder to its result."""

import os
from collections.abc import Mapping
from pathlib import Path

from unscathed.comparison.checks import CHECKS
from unscathed.comparison.checks.protocol import Check, unproven
from unscathed.comparison.formats.sources import reading_files
from unscathed.comparison.history.run import StoredRun
from unscathed.comparison.history.timing import fault_results, goodput, median_step
from unscathed.core.record.result import CheckResult, Result, Verdict

_WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")
_UNKNOWN = unproven("that check is not among those installed. Try 'unscathed verify'")


def verify(folder: str | os.PathLike[str]) -> Result:
    """Judge a stored run by the checks that its plan fixed. Writes nothing."""
    return judge(Path(folder), CHECKS)


def judge(folder: Path, known: Mapping[str, Check]) -> Result:
    run = StoredRun(folder)
    with reading_files():
        names = dict.fromkeys(("record", *run.plan.checks))
        findings = {name: known[name](run) if name in known else _UNKNOWN for name in names}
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
