"""From the folder of a check to its result."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from unscathed.comparison.checks.protocol import (
    FILES,
    NEVER_STRUCK,
    STALE,
    UNEXAMINED,
    Finding,
    unproven,
    wrong,
)
from unscathed.comparison.history.timing import fault_results
from unscathed.comparison.verdicts.listed_causes import causes_of
from unscathed.comparison.verdicts.notes import notes_on
from unscathed.comparison.verdicts.plans import checks_under
from unscathed.comparison.verdicts.stored_check import StoredCheck, Tried, read_check
from unscathed.core.faults.kinds import ALL_KINDS, FAULT_KINDS
from unscathed.core.record.result import (
    NOT_REACHED,
    CheckResult,
    PlanResult,
    SearchResult,
    coverage_of,
    worst_verdict,
)
from unscathed.core.record.search import GIVEN, StoredSearch
from unscathed.core.secrets import Secrets, secrets_in_command
from unscathed.core.text import brief, listing, natural_order, plural

_LONGEST_PLAN_MESSAGE = 300


def result_of_check(folder: Path) -> SearchResult:
    stored = read_check(folder)
    search = stored.search
    by_cause: dict[tuple[str, str], list[tuple[Tried, Finding]]] = {}
    for one in sorted(stored.tried, key=_size):
        if problem := one.judgement.problem:
            by_cause.setdefault(problem.cause, []).append((one, problem))
    groups = sorted(by_cause.values(), key=lambda group: _rank(group[0][1]))
    causes = causes_of(groups)
    tried = [one for one in stored.tried if one.plan.is_counted]
    plans = [plan for plan in search.plans if plan.is_counted]
    doubts = [stored.of_baselines.problem, *stored.of_baselines.findings, *_gaps(search, tried)]
    # A proved cause says more than the first difference that it led to.
    problems = [wrong(cause.message, check=cause.check) for cause in causes if cause.is_proved]
    problems += [group[0][1] for group in groups]
    problems += [doubt for doubt in doubts if doubt and doubt.verdict == "inconclusive"]
    made = {
        f.check for one in stored.tried for f in one.judgement.findings if f.verdict != "skipped"
    }
    made.update(problem.check for problem in problems)
    checks = tuple(
        _check_result(check.name, stored, problems)
        for check in checks_under(search.job.contract)
        if check.is_always_listed or check.name in made
    )
    # The plans that have been tried are the first, so a number is a place among them.
    shown = stored.tried[causes[0].plan - 1] if causes else next(iter(tried), None)
    return SearchResult(
        verdict=worst_verdict(checks),
        contract=search.job.contract,
        scenario="check",
        mode=brief(_masked(search.job.replicas[0].command), 200),
        step_s=shown.run.expected.baseline.step_s if shown else None,
        checks=checks,
        faults=fault_results(shown.run) if shown else (),
        first_divergence=causes[0].divergence if causes else None,
        plans_tried=len(tried),
        is_bounded=bool(
            search.budget_s or search.max_plans or search.job.faults or not search.has_ended
        )
        or (search.fails_fast and len(tried) < len(plans)),
        untried=tuple(map(str, plans[len(tried) :])),
        causes=causes,
        coverage=coverage_of(
            Counter(plan.family for plan in plans),
            (one.plan.family for one in tried if one.outcome != "never struck"),
        ),
        notes=tuple(notes_on(stored)),
        emulated_cuda=search.job.emulate_cuda,
        first_steps=search.job.steps,
        plans=tuple(_plan_results(stored)),
    )


def _plan_results(stored: StoredCheck) -> Iterator[PlanResult]:
    tried = {one.run.number: one for one in stored.tried}
    for number, plan in enumerate(stored.search.plans, 1):
        one = tried.get(number)
        problem = one.judgement.problem if one else None
        yield PlanResult(
            number=number,
            family=plan.family,
            kind=plan.faults[-1].kind,
            faults=str(plan),
            outcome=one.outcome if one else "not tried",
            message=brief(problem.message, _LONGEST_PLAN_MESSAGE) if problem else "",
            is_counted=plan.is_counted,
        )


def _rank(problem: Finding) -> tuple[bool, ...]:
    """A stale save explains other problems, and a difference in training explains one in a file."""
    return problem.verdict != "fail", problem.kind != STALE, problem.kind == FILES


def _size(one: Tried) -> tuple[object, ...]:
    first = one.plan.faults[0]
    simplicity = len(one.plan.faults), list(FAULT_KINDS).index(first.kind), first.op is not None
    return *simplicity, first.step, one.run.number


def _gaps(search: StoredSearch, tried: list[Tried]) -> Iterator[Finding]:
    """What the search set out to try, and could not."""
    if not search.has_ended:
        yield unproven("the search was interrupted", check="fired")
    for one in (one for one in tried if one.plan.family == GIVEN):
        yield from (finding for finding in one.judgement.findings if finding.kind == NEVER_STRUCK)
    single = [one for one in tried if len(one.plan.faults) == 1]
    struck = {one.plan.family for one in single if one.outcome != "never struck"}
    if missed := dict.fromkeys(one.plan.family for one in single if one.plan.family not in struck):
        message = (
            f"no fault struck in these plans: {listing(missed)}. A job must save at the same "
            "steps in every run, and not by the clock"
        )
        yield unproven(message, check="fired")
    yield from _kinds_spared(search, tried)


def _kinds_spared(search: StoredSearch, tried: list[Tried]) -> Iterator[Finding]:
    """A kind that the user has named must strike, unless a bound has left its plans untried."""
    untried = search.plans[search.tried :]
    struck = [one.plan for one in tried if one.outcome != "never struck"]
    reached = {fault.kind for plan in (*untried, *struck) for fault in plan.faults}
    planned = {fault.kind for plan in search.plans for fault in plan.faults}
    named = {*search.job.kinds, *(planned if ALL_KINDS in search.job.kinds else ())} - {ALL_KINDS}
    if search.baselines[1:] and (spared := sorted(named - reached)):
        message = f"{listing(spared)} found nothing to strike in this job: see docs/faults.md"
        yield unproven(message, check="fired")


def _masked(command: Sequence[str]) -> str:
    """The command without its secrets, which format 1 stored."""
    return shlex.join(Secrets(secrets_in_command(command)).mask_command(command))


def _check_result(name: str, stored: StoredCheck, problems: list[Finding]) -> CheckResult:
    """One check's verdict on the whole search."""
    finding = next((problem for problem in problems if problem.check == name), None)
    finding = finding or _what_held(name, stored)
    if not finding or (finding.kind == UNEXAMINED and not stored.search.job.faults):
        reason = finding.message if finding else _why_nothing_held(stored)
        finding = Finding("skipped", NOT_REACHED) if problems else unproven(reason)
    assert finding.verdict != "note"
    return CheckResult(name=name, verdict=finding.verdict, message=finding.message)


def _what_held(name: str, stored: StoredCheck) -> Finding | None:
    for finding in stored.of_baselines.findings:
        if finding.check == name and finding.message:
            return finding
    # A restart from nothing shows nothing of the checkpoints, unless just that was asked for.
    sound = (
        one
        for one in stored.tried
        if one.outcome == "pass" and (one.run.has_resumed or one.plan.family == GIVEN)
    )
    findings = [f for one in sound for f in one.judgement.findings if f.check == name]
    if not (held := [finding.message for finding in findings if finding.verdict == "pass"]):
        return next(iter(findings), None)
    worst = max(held, key=natural_order) + ", at worst," * (len(set(held)) > 1)
    return Finding("pass", f"{worst} in {plural(len(held), 'plan')}")


def _why_nothing_held(stored: StoredCheck) -> str:
    if len(stored.tried) < len(stored.search.plans):
        return "the search ended before any resume. Raise --budget"
    if any(one.outcome == "pass" for one in stored.tried):
        return "no restart went on from a save of trained weights. Try more plans or kinds"
    return "no fault struck"
