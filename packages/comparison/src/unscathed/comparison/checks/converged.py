"""`converged`: a metric reaches a threshold that the untrained model is far from."""

import statistics

from unscathed.comparison.checks.protocol import Check, Findings, unproven, wrong_in
from unscathed.comparison.history.history import History
from unscathed.comparison.history.run import StoredRun


def converged(run: StoredRun) -> Findings:
    goal, seen = run.plan.goal, ""
    if goal is None or run.shortfall():
        yield unproven(run.shortfall() or "the plan has no goal")
        return seen
    for history in run.sides:
        curve = _curve(history, goal.metric)
        means = [
            statistics.fmean(curve[end - goal.steps : end])
            for end in range(goal.steps, len(curve) + 1)
        ]
        what = f"the {history.side}'s {goal.metric}"
        if not means:
            yield unproven(f"{what} was not logged at each of {goal.steps} steps or more")
        elif curve[0] > goal.threshold / 2:
            yield unproven(f"{what} begins at {curve[0]:.2f}, too near to {goal.threshold:g}")
        elif not max(means) >= goal.threshold:
            short = f"{what} reached {max(means):.2f}, not {goal.threshold:g}. Try more --steps"
            yield wrong_in(history.side, short)
            # If the baseline does not get there, the target cannot be blamed for doing the same.
            break
        else:
            step = (
                next(at for at, mean in enumerate(means) if mean >= goal.threshold) + goal.steps - 1
            )
            seen = (
                f"the {goal.metric} began at {curve[0]:.2f}, passed {goal.threshold:g} at step "
                f"{step} and ended at {means[-1]:.2f}"
            )
    return seen


def _curve(history: History, metric: str) -> list[float]:
    """Empty unless every step has it."""
    curve = []
    for commit in history.lasting:
        logged = [r.metrics[metric][-1] for r in commit.reports.values() if metric in r.metrics]
        if logged:
            curve.append(float(logged[0]))
        elif not commit.is_final:
            return []
    return curve


CHECK = Check("converged", 130, converged, is_standard=False)
