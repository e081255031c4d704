"""From a run folder to its result."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unscathed.comparison.checks.protocol import Check, unproven
from unscathed.comparison.history.run import no_garbage_collection, read_run
from unscathed.comparison.history.timing import fault_results, goodput, median_step
from unscathed.core.errors import UnreadableError
from unscathed.core.record.base import Document
from unscathed.core.record.plan import OPTIONS_FILE
from unscathed.core.record.result import CheckResult, Result, worst_verdict

_UNKNOWN = unproven("that check is not among those installed. Try 'unscathed verify'")


class _SweepOptions(Document):
    job_id: str | None = None


@no_garbage_collection()
def result_of_run(folder: Path, known: Mapping[str, Check]) -> Result:
    """Judge a scenario's run by the checks that its plan fixed."""
    run = read_run(folder)
    findings: dict[str, Any] = {
        name: known[name](run) if name in known and known[name].declared else _UNKNOWN
        for name in dict.fromkeys(("record", *run.plan.checks))
    }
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
        verdict=worst_verdict(checks) if len(findings) > 1 else "inconclusive",
        contract=run.plan.contract,
        scenario=run.plan.scenario,
        mode=run.plan.mode,
        step_s=(step_s := median_step(run)),
        goodput=goodput(run, step_s),
        checks=tuple(checks),
        faults=fault_results(run),
        first_divergence=next((f.divergence for f in findings.values() if f.divergence), None),
        job_id=_job_id(folder),
    )


def _job_id(folder: Path) -> str | None:
    # Only the built-in scenarios have options, and a verdict does not depend on them.
    with contextlib.suppress(UnreadableError):
        return _SweepOptions.load(folder / OPTIONS_FILE).job_id
    return None
