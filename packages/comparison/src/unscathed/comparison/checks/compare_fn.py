"""`compare_fn`: the user's own comparison held when the run was judged."""

from unscathed.comparison.checks.protocol import Check, Finding, Findings, unproven
from unscathed.comparison.history.run import StoredRun
from unscathed.core.record.result import COMPARE_FILE, CompareOutcome


def compare_fn(run: StoredRun) -> Findings:
    if not (run.folder / COMPARE_FILE).exists():
        yield unproven("the test's own comparison has not been run")
        return ""
    outcome = CompareOutcome.load(run.folder / COMPARE_FILE)
    if outcome.verdict != "pass":
        yield Finding(outcome.verdict, outcome.message)
    return outcome.message


CHECK = Check("compare_fn", 140, compare_fn, is_standard=False, needs_steps=False)
