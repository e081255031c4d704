"""`trained`: two runs that both did nothing, or both turned to NaN, are equal and prove nothing."""

import math
from collections.abc import Iterator

from unscathed.comparison.causes.differences import Tensors
from unscathed.comparison.checks.protocol import (
    ALL_CONTRACTS,
    Check,
    Finding,
    Findings,
    unproven,
    wrong,
    wrong_in,
)
from unscathed.comparison.history.dumps import is_all_zeros
from unscathed.comparison.history.history import Commit, History, Item
from unscathed.comparison.history.inferred.run import Expectations, InferredRun
from unscathed.comparison.history.run import StoredRun
from unscathed.core import diff
from unscathed.core.errors import UnreadableError
from unscathed.core.text import plural


def trained(run: StoredRun) -> Findings:
    for history in run.sides:
        if problem := next(_problems(history), None):
            yield problem
            # If the baseline does not train, the target cannot be blamed for doing the same.
            break
    steps = sum(not commit.is_final for commit in run.target.lasting)
    return f"{plural(steps, 'step')} had non-zero gradients, and the weights moved"


def baselines_trained(expected: Expectations) -> Findings:
    """Runs whose steps cannot be inferred, or that do not train, never get as far as this."""
    yield from ()
    return str(expected.baseline)


def stayed_finite(run: InferredRun) -> Findings:
    """Replicas that have all turned to NaN agree. Under other contracts, `state` shows that."""
    if run.plan.contract == "lossy":
        for process in run.trial.training:
            if not all(update.finite for update in process.updates):
                yield wrong(f"the weights of replica {process.cell} became NaN or infinite")
    return ""


def _problems(history: History) -> Iterator[Finding]:
    steps = [commit for commit in history.lasting if not commit.is_final]
    if not steps and history.phases[0].ran:
        yield unproven(f"no step was observed in the {history.side}: does the job call the probe?")
    for commit in steps:
        gradients = [item.entry for _, item in _items(commit, "gradients") if item.entry.digest]
        if not gradients:
            yield unproven(f"{commit}: no gradients were recorded")
        elif all(map(is_all_zeros, sorted(gradients, key=lambda entry: math.prod(entry.shape)))):
            yield wrong_in(history.side, f"{commit}: every gradient is zero")
    if steps and (last := history.lasting[-1]).is_final:
        before, after = (
            {(key, item.entry.digest) for key, item in _items(commit, "weights")}
            for commit in (steps[0], last)
        )
        if after <= before:
            yield wrong_in(history.side, f"the {history.side}'s weights never moved")
        yield from _non_finite_weights(last)


def _items(commit: Commit, part: str) -> Iterator[tuple[tuple[str, str], Item]]:
    for report in commit.reports.values():
        for key, item in report.items.items():
            if item.entry.part == part:
                yield (report.shard, key), item


def _non_finite_weights(commit: Commit) -> Iterator[Finding]:
    tensors = Tensors()
    for _, item in _items(commit, "weights"):
        if not commit.phase.plan.dumps_size(item.entry.shape):
            continue
        try:
            if item.entry.digest and diff(view := tensors.of(item), view).nonfinite_target:
                problem = f"{commit}: weights {item.entry.name} holds NaN or infinity"
                yield wrong_in(commit.phase.side, problem)
        except UnreadableError as error:
            yield unproven(f"{commit}: {error}")


CHECK = Check(
    "trained",
    10,
    trained,
    stayed_finite,
    baselines_trained,
    contracts=ALL_CONTRACTS,
    argues_from_absence=True,
)
