"""`verify`: the user's own test passed on the finished {out}."""

from unscathed.comparison.checks.protocol import (
    ALL_CONTRACTS,
    Check,
    Finding,
    Findings,
    unproven,
    wrong,
)
from unscathed.comparison.history.inferred.run import Expectations, InferredRun

_HELD = "your own test passed"


def own_test(run: InferredRun) -> Findings:
    if not run.expected.job.verify:
        yield Finding("skipped", "no test was given")
    elif run.trial.log.verification is None:
        yield unproven("your own test was not run")
    elif run.trial.log.verification:
        yield wrong(f"your own test {run.trial.log.verification}", kind="own test")
    return _HELD


def passes_with_no_fault(expected: Expectations) -> Findings:
    if problem := expected.baseline.second.log.verification:
        yield unproven(f"with no fault, your own test {problem}", ends_judging=True)
    return ""


CHECK = Check(
    "verify",
    150,
    inferred=own_test,
    baselines=passes_with_no_fault,
    contracts=ALL_CONTRACTS,
    is_standard=False,
    is_always_listed=False,
)
