"""From the folder of a check to its result."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from unscathed.comparison.checks.findings import FILES, STALE, Flaw
from unscathed.comparison.history.inferred.noise import NOISE_FACTOR
from unscathed.comparison.verdicts.notes import notes_on
from unscathed.comparison.verdicts.plans import Judge
from unscathed.comparison.verdicts.stored_check import Tried, read_check
from unscathed.core.record.result import CheckResult, FaultResult, Verdict
from unscathed.core.record.search import SHRINKING, Cause, Coverage, Search, SearchResult
from unscathed.core.secrets import Secrets, secrets_in_command
from unscathed.core.text import brief, listing, plural

_CHECKS = ("record", "trained", "repeatable", "fired", "recovered", "state", "checkpoints")
_CHECKS_OF_HEALING = ("record", "trained", "fired", "recovered", "replicas", "samples")
_KINDS = ("kill", "preempt", "torn_write", "disk_full")


def verify_search(folder: Path) -> SearchResult:
    stored = read_check(folder)
    search, judge = stored.search, stored.judge
    groups: dict[tuple[str, str], list[tuple[Tried, Flaw]]] = {}
    for one in sorted(stored.tried, key=_size):
        if flaw := one.judgement.flaw:
            groups.setdefault((flaw.check, flaw.kind), []).append((one, flaw))
    ranked = sorted(groups.values(), key=lambda group: _rank(group[0][1]))
    tried = [one for one in stored.tried if one.plan.family != SHRINKING]
    flaws = [*(group[0][1] for group in ranked), *stored.doubts, *_gaps(search, tried)]
    checks = _checks(search, judge, stored.tried, flaws)
    worst_first: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")
    shown = ranked[0][0][0] if ranked else next(iter(tried), None)
    seen = (sum(one.plan.family != SHRINKING for one, _ in group) for group in ranked)
    causes = [_cause(*g[0], plans=max(count, 1)) for g, count in zip(ranked, seen, strict=True)]
    covered = Counter(one.plan.family for one in tried if one.has_struck or one.judgement.flaw)
    plans = [plan for plan in search.plans if plan.family != SHRINKING]
    planned = Counter(plan.family for plan in plans)
    return SearchResult(
        verdict=next(v for v in worst_first if any(check.verdict == v for check in checks)),
        contract=search.job.contract,
        scenario="check",
        mode=brief(_shown(search.job.replicas[0].command), 200),
        step_s=judge.baseline.step_s if judge else None,
        checks=tuple(checks),
        faults=_faults(shown) if shown else (),
        first_divergence=causes[0].divergence if causes else None,
        plans_tried=len(tried),
        is_bounded=bool(search.budget_s or search.max_plans or not search.has_ended),
        untried=tuple(map(str, plans[len(tried) :])),
        causes=tuple(causes),
        coverage=tuple(
            Coverage(family=f, planned=n, covered=covered[f]) for f, n in planned.items()
        ),
        notes=tuple(notes_on(stored)),
    )


def _rank(flaw: Flaw) -> tuple[bool, ...]:
    """A stale save explains other flaws, and a difference in training explains one in a file."""
    return flaw.verdict != "fail", flaw.kind != STALE, flaw.kind == FILES


def _size(one: Tried) -> tuple[object, ...]:
    first = one.plan.triggers[0]
    simplicity = len(one.plan.triggers), _KINDS.index(first.kind), first.op is not None
    return *simplicity, first.step, one.number


def _gaps(search: Search, tried: list[Tried]) -> Iterator[Flaw]:
    """What the search set out to try, and could not."""
    if not search.has_ended:
        yield Flaw("fired", "", "the search was interrupted", verdict="inconclusive")
    single = [one for one in tried if len(one.plan.triggers) == 1]
    struck = {one.plan.family for one in single if one.has_struck or one.judgement.flaw}
    if missed := dict.fromkeys(one.plan.family for one in single if one.plan.family not in struck):
        message = (
            f"no fault struck in these plans: {listing(missed)}. A job must save at the same "
            "steps in every run, and not by the clock"
        )
        yield Flaw("fired", "", message, verdict="inconclusive")


def _shown(command: Sequence[str]) -> str:
    """The first release stored a command with its secrets."""
    return shlex.join(Secrets(secrets_in_command(command)).mask_command(command))


def _cause(one: Tried, flaw: Flaw, plans: int) -> Cause:
    at = flaw.divergence and flaw.divergence.model_copy(update={"phase": str(one.number)})
    return Cause(
        check=flaw.check,
        message=flaw.message,
        divergence=at,
        plan=one.number,
        faults=str(one.plan),
        plans=plans,
    )


def _faults(one: Tried) -> tuple[FaultResult, ...]:
    return tuple(
        FaultResult(
            **trigger.model_dump(include={"kind", "step", "point", "cell", "rank"}),
            attempt=0,
            phase=str(one.number),
            fired=index in one.trial.fired,
            stall_s=one.trial.stall(index),
        )
        for index, trigger in enumerate(one.plan.triggers)
    )


def _checks(
    search: Search, judge: Judge | None, tried: list[Tried], flaws: list[Flaw]
) -> list[CheckResult]:
    held = _what_held(judge, tried) if judge else {}
    unshown = "not reached" if flaws else "it is not known whether any save had finished"
    if not flaws and not any(one.judgement.resumed for one in tried):
        struck = any(one.has_struck for one in tried)
        unshown = (
            "no restart went on from a save of trained weights" if struck else "no fault struck"
        )
        if len(tried) < len(search.plans):
            unshown = "the search ended before any resume. Raise --budget"
    verdict: Literal["skipped", "inconclusive"] = "skipped" if flaws else "inconclusive"
    checks = []
    for name in _CHECKS_OF_HEALING if search.job.contract == "lossy" else _CHECKS:
        if flaw := next((flaw for flaw in flaws if flaw.check == name), None):
            checks.append(CheckResult(name=name, verdict=flaw.verdict, message=flaw.message))
        elif name in held:
            checks.append(held[name])
        else:
            checks.append(CheckResult(name=name, verdict=verdict, message=unshown))
    return checks


def _what_held(judge: Judge, tried: list[Tried]) -> dict[str, CheckResult]:
    baseline, noise = judge.baseline, judge.noise
    ranks = len(baseline.processes)
    messages = {
        "record": "every run's record is whole",
        "trained": f"{plural(baseline.steps[-1], 'step')} on {plural(ranks, 'rank')}",
        "repeatable": "two runs with no fault are equal",
    }
    sound = [one for one in tried if one.judgement.resumed and not one.judgement.flaw]
    if struck := sum(one.has_struck for one in tried):
        messages["fired"] = f"the faults of {plural(struck, 'plan')} struck"
    if sound:
        plans = plural(len(sound), "plan")
        equal = "is within the noise of" if noise else "equals"
        messages["recovered"] = f"the job went on to its last step in {plans}"
        messages["state"] = f"each step and each file {equal} the baseline's in {plans}"
        if looked := sum(one.judgement.had_finished_save for one in sound):
            messages["checkpoints"] = f"no finished save was lost in {plural(looked, 'plan')}"
        messages["replicas"] = f"the replicas agree after their heals in {plans}"
    held = {name: CheckResult(name=name, verdict="pass", message=m) for name, m in messages.items()}
    if sound and judge.contract == "lossy":
        lost = [n for one in sound if (n := one.judgement.samples_lost) is not None]
        held["samples"] = CheckResult(
            name="samples",
            verdict="pass" if lost else "skipped",
            message=f"none was repeated; a plan lost up to {max(lost)}"
            if lost
            else "the job does not call probe.samples()",
        )
    if noise:
        limits = listing(f"{part} {limit:.1g}" for part, limit in noise.limits.items())
        message = f"the limits, {NOISE_FACTOR} times the job's own noise, are {limits}"
        if noise.too_noisy:
            message += f". That could hide a bug. {baseline.what_to_seed()}"
        held["repeatable"] = CheckResult(
            name="repeatable",
            verdict="inconclusive" if noise.too_noisy else "pass",
            message=message,
        )
    return held
