"""The checks. Each is a pure function of a stored run; docs/checks.md says when each holds."""

from unscathed.comparison.checks.checkpoints.declared import checkpoints
from unscathed.comparison.checks.commits import commits
from unscathed.comparison.checks.compare_fn import compare_fn
from unscathed.comparison.checks.converged import converged
from unscathed.comparison.checks.engines import engines
from unscathed.comparison.checks.findings import FILES, Flaw, Judgement
from unscathed.comparison.checks.fired import fired
from unscathed.comparison.checks.metrics import metrics
from unscathed.comparison.checks.protocol import Check, Findings, unproven, wrong
from unscathed.comparison.checks.record import record
from unscathed.comparison.checks.recovered import recovered
from unscathed.comparison.checks.replicas.declared import replicas
from unscathed.comparison.checks.samples import samples
from unscathed.comparison.checks.state.declared import (
    Compared,
    compared_commits,
    compared_crashes,
    state,
)
from unscathed.comparison.checks.trained import trained

CHECKS = {
    "record": Check(record, needs_steps=False),
    "fired": Check(fired, argues_from_absence=True),
    "trained": Check(trained, argues_from_absence=True),
    "recovered": Check(recovered, argues_from_absence=True),
    "state": Check(state),
    "replicas": Check(replicas),
    "samples": Check(samples, argues_from_absence=True),
    "commits": Check(commits, argues_from_absence=True),
    "checkpoints": Check(checkpoints, argues_from_absence=True),
    "metrics": Check(metrics),
    "engines": Check(engines),
    "converged": Check(converged),
    "compare_fn": Check(compare_fn, needs_steps=False),
}

__all__ = [
    "CHECKS",
    "FILES",
    "Check",
    "Compared",
    "Findings",
    "Flaw",
    "Judgement",
    "compared_commits",
    "compared_crashes",
    "unproven",
    "wrong",
]
