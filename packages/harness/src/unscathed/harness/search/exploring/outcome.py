"""A search's result: that of its most telling plan, and what it covered."""

import shlex
from collections import Counter

from unscathed.core.record.exploration import Exploration, ExplorationResult
from unscathed.core.record.result import CheckResult, Result
from unscathed.core.record.search import Coverage
from unscathed.core.text import listing, plural
from unscathed.faults import Fault


def with_coverage(result: Result, exploration: Exploration) -> ExplorationResult:
    tried = exploration.tried
    covered = Counter(plan.family for plan in tried if plan.outcome in ("pass", "fail"))
    survived = sum(plan.outcome == "pass" for plan in tried)
    if survived or result.verdict != "pass":
        message = f"the job survived {survived} of {plural(len(tried), 'plan')}"
        check = CheckResult(name="explored", verdict=result.verdict, message=message)
    else:
        message = "the budget ended before any fault had struck. Raise --budget"
        check = CheckResult(name="explored", verdict="inconclusive", message=message)
    changes = {"scenario": "explore", "verdict": check.verdict, "checks": (*result.checks, check)}
    return ExplorationResult(
        **{**dict(result), **changes},
        plans_tried=len(tried),
        coverage=tuple(
            Coverage(family=family, planned=count, covered=covered[family])
            for family, count in exploration.planned.items()
        ),
    )


def smallest_plan(exploration: Exploration) -> list[str]:
    failures = [p for p in (*exploration.tried, *exploration.shrinking) if p.outcome == "fail"]
    if not failures:
        return []
    first, last = failures[0], failures[-1] if exploration.shrinking else failures[0]
    if not last.faults:
        return ["It fails with no fault at all."]
    runs = plural(len(exploration.shrinking), "run")
    end = "" if exploration.is_minimal else ", until the time ran out"
    return [
        f"Smallest plan: {shlex.join(f'--fault={fault}' for fault in last.faults)}",
        f"Shrunk from {plural(len(first.faults), 'fault')} in {runs}{end}.",
    ]


def coverage_lines(result: ExplorationResult, exploration: Exploration) -> list[str]:
    if not result.coverage:
        return []
    lines = ["Covered:", *(f"{c.covered:>5} of {c.planned:<5} {c.family}" for c in result.coverage)]
    struck = [plan for plan in exploration.tried if plan.outcome in ("pass", "fail")]
    faults = [Fault.parse(spec) for plan in struck for spec in plan.faults]
    lines.append(f"Kinds: {listing(sorted({fault.kind for fault in faults}))}")
    lines.append(f"Points: {listing(sorted({fault.point for fault in faults}))}")
    if spared := sum(plan.outcome == "never struck" for plan in exploration.tried):
        lines.append(f"Not covered: {plural(spared, 'plan')} whose faults never struck.")
    if left := sum(coverage.planned for coverage in result.coverage) - result.plans_tried:
        why = "after the failure" if result.verdict == "fail" else "beyond --budget or --plans"
        lines.append(f"Not covered: {plural(left, 'plan')}, {why}.")
    return lines
