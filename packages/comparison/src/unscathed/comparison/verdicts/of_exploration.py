"""The result of `explore`: that of the one run which it keeps, and what it covered."""

from collections.abc import Iterator

from unscathed.core.faults.fault import Fault
from unscathed.core.faults.wording import in_words
from unscathed.core.record.exploration import Exploration, TriedPlan
from unscathed.core.record.result import Cause, CheckResult, Result, SearchResult, coverage_of
from unscathed.core.text import listing, plural


def result_of_exploration(kept: Result, exploration: Exploration) -> SearchResult:
    tried = exploration.tried
    covered = [plan for plan in tried if plan.outcome in ("pass", "fail")]
    survived = sum(plan.outcome == "pass" for plan in tried)
    verdict, message = kept.verdict, f"the job survived {survived} of {plural(len(tried), 'plan')}"
    if verdict == "pass" and not survived:
        verdict = "inconclusive"
        message = "the budget ended before any fault had struck. Raise --budget"
    explored = CheckResult(name="explored", verdict=verdict, message=message)
    changes = {"scenario": "explore", "verdict": verdict, "checks": (*kept.checks, explored)}
    return SearchResult(
        **{**dict(kept), **changes},
        plans_tried=len(tried),
        is_bounded=True,
        causes=tuple(_causes(kept, exploration)),
        coverage=coverage_of(exploration.planned, (plan.family for plan in covered)),
        notes=tuple(_notes(exploration, covered)),
    )


def _causes(kept: Result, exploration: Exploration) -> Iterator[Cause]:
    """At most one, since the search stops at its first failure."""
    failures = [n for n, plan in enumerate(exploration.tried, 1) if plan.outcome == "fail"]
    for check in [check for check in kept.checks if check.verdict == "fail"][:1]:
        yield Cause(
            check=check.name,
            message=check.message,
            divergence=kept.first_divergence,
            plan=min(failures, default=0),
            faults=in_words(*kept.faults) or "it fails with no fault at all",
            specs=tuple(map(str, kept.faults)),
            folder=".",
            plans=len(failures),
        )


def _notes(exploration: Exploration, covered: list[TriedPlan]) -> Iterator[str]:
    if faults := [Fault.parse(spec) for plan in covered for spec in plan.faults]:
        yield f"Kinds: {listing(sorted({fault.kind for fault in faults}))}"
        yield f"Points: {listing(sorted({fault.point for fault in faults}))}"
    if spared := sum(plan.outcome == "never struck" for plan in exploration.tried):
        yield f"The faults of {plural(spared, 'plan')} never struck."
    for first in [plan for plan in covered if plan.outcome == "fail" and plan.faults][:1]:
        runs = plural(len(exploration.shrinking), "run")
        end = "" if exploration.is_minimal else ", until the time ran out"
        yield f"Shrunk from {plural(len(first.faults), 'fault')} in {runs}{end}."
