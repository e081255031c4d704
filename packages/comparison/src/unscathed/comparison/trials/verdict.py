"""From the folder of a check to its result."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from unscathed.comparison.trials.baseline import Baseline, why_unusable
from unscathed.comparison.trials.closeness import NOISE_FACTOR
from unscathed.comparison.trials.findings import Flaw, Judgement
from unscathed.comparison.trials.judge import Judge
from unscathed.comparison.trials.saves import templates_read
from unscathed.comparison.trials.trial import Trial
from unscathed.comparison.trials.values import name_of, of_part
from unscathed.core.record.result import CheckResult, FaultResult, Verdict
from unscathed.core.record.search import (
    SEARCH_FILE,
    SHRINKING,
    Cause,
    Coverage,
    Search,
    SearchPlan,
    SearchResult,
)
from unscathed.core.secrets import Secrets, secrets_in_command
from unscathed.core.text import brief, listing, plural

_CHECKS = ("record", "trained", "repeatable", "fired", "recovered", "state", "checkpoints")
_CHECKS_OF_HEALING = ("record", "trained", "fired", "recovered", "replicas", "samples")
_MOST_NOTES = 20
_KINDS = ("kill", "preempt", "torn_write", "disk_full")
_ROUNDED = (
    "After {} the reduced gradients differ by rounding alone, as when DDP has not yet rebuilt its "
    "buckets. That is no bug, but from there on the state cannot be compared bit for bit. DDP with "
    "find_unused_parameters=True keeps the bits equal."
)


class _Tried(NamedTuple):
    number: int
    plan: SearchPlan
    trial: Trial
    judgement: Judgement

    @property
    def has_struck(self) -> bool:
        return len(self.trial.fired) == len(self.plan.triggers)

    @property
    def size(self) -> tuple[object, ...]:
        first = self.plan.triggers[0]
        simplicity = len(self.plan.triggers), _KINDS.index(first.kind), first.op is not None
        return *simplicity, first.step, self.number


def verify_search(folder: Path) -> SearchResult:
    search = Search.load(folder / SEARCH_FILE)
    runs = [Trial(folder / "baseline" / str(number)) for number in search.baselines]
    unusable = next(filter(None, map(why_unusable, runs)), None)
    if unusable or len(runs) < 2:
        reason = unusable or "the search ended before the job had run twice with no fault"
        return _result(search, None, [], runs, Flaw("trained", "", reason, verdict="inconclusive"))
    judge = Judge(Baseline(*runs[:2]), search.job.contract)
    plans = dict(enumerate(() if judge.obstacle else search.plans[: search.tried], 1))
    trials = {n: Trial(folder / "target" / str(n), plan.triggers) for n, plan in plans.items()}
    read_back = templates_read(trials.values())
    tried = [_Tried(n, plans[n], t, judge.judge(t, read_back)) for n, t in trials.items()]
    return _result(search, judge, tried, [*runs, *trials.values()], judge.obstacle)


def _result(
    search: Search,
    judge: Judge | None,
    tried: list[_Tried],
    runs: list[Trial],
    obstacle: Flaw | None,
) -> SearchResult:
    groups: dict[tuple[str, str], list[tuple[_Tried, Flaw]]] = {}
    for one in sorted(tried, key=lambda one: one.size):
        if flaw := one.judgement.flaw:
            groups.setdefault((flaw.check, flaw.kind), []).append((one, flaw))
    ranked = sorted(groups.values(), key=lambda group: group[0][1].verdict != "fail")
    flaws = [obstacle] if obstacle else [group[0][1] for group in ranked]
    checks = _checks(search, judge, tried, flaws)
    worst_first: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")
    shown = ranked[0][0][0] if ranked else next(iter(tried), None)
    tried = [one for one in tried if one.plan.family != SHRINKING]
    seen = (sum(one.plan.family != SHRINKING for one, _ in group) for group in ranked)
    causes = [_cause(*g[0], plans=max(count, 1)) for g, count in zip(ranked, seen, strict=True)]
    covered = Counter(one.plan.family for one in tried if one.has_struck or one.judgement.flaw)
    planned = Counter(plan.family for plan in search.plans if plan.family != SHRINKING)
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
        causes=tuple(causes),
        coverage=tuple(
            Coverage(family=f, planned=n, covered=covered[f]) for f, n in planned.items()
        ),
        notes=(*(_notes(judge, tried) if judge and not obstacle else ()), *_left_alone(runs)),
    )


def _shown(command: Sequence[str]) -> str:
    """The first release stored a command with its secrets."""
    return shlex.join(Secrets(secrets_in_command(command)).mask_command(command))


def _left_alone(runs: list[Trial]) -> Iterator[str]:
    # The first copy of each is the user's own.
    paths = {p: kept for run in reversed(runs) for p, kept in run.log.outside.left_alone.items()}
    for path, kept in sorted(paths.items())[:_MOST_NOTES]:
        original = f" What it held before is in {kept}." if kept else ""
        yield f"The job changed {path}, and so did another program. It was not put back.{original}"


def _cause(one: _Tried, flaw: Flaw, plans: int) -> Cause:
    at = flaw.divergence and flaw.divergence.model_copy(update={"phase": str(one.number)})
    return Cause(
        check=flaw.check,
        message=flaw.message,
        divergence=at,
        plan=one.number,
        faults=str(one.plan),
        plans=plans,
    )


def _faults(one: _Tried) -> tuple[FaultResult, ...]:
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
    search: Search, judge: Judge | None, tried: list[_Tried], flaws: list[Flaw]
) -> list[CheckResult]:
    held = _what_held(judge, tried) if judge else {}
    unshown = "not reached"
    if not flaws and not any(one.judgement.resumed for one in tried):
        struck = any(one.has_struck for one in tried)
        unshown = "no restart went on from saved state" if struck else "no fault struck"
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


def _what_held(judge: Judge, tried: list[_Tried]) -> dict[str, CheckResult]:
    baseline, noise = judge.baseline, judge.noise
    messages = {
        "record": "every run's record is whole",
        "trained": f"{plural(baseline.steps[-1], 'step')} on {plural(len(baseline.lives), 'rank')}",
        "repeatable": "two runs with no fault are equal",
    }
    sound = [one for one in tried if one.judgement.resumed and not one.judgement.flaw]
    if struck := sum(one.has_struck for one in tried):
        messages["fired"] = f"the faults of {plural(struck, 'plan')} struck"
    if sound:
        plans = plural(len(sound), "plan")
        rounded = any(one.judgement.rounded for one in sound)
        equal = "is within the noise of" if noise else "equals"
        messages["recovered"] = f"the job went on to its last step in {plans}"
        messages["state"] = (
            f"each step {equal} the baseline's{', but for rounding,' * rounded} in {plans}"
        )
        messages["checkpoints"] = f"no finished save was lost in {plans}"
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


def _notes(judge: Judge, tried: list[_Tried]) -> list[str]:
    notes = []
    if rounded := sum(one.judgement.rounded for one in tried):
        notes.append(_ROUNDED.format(f"the resume of {plural(rounded, 'plan')}"))
    if judge.contract == "exact" and (masked := judge.baseline.masked):
        generators = of_part(masked, "rng")
        names = [f"the generator {name_of(key)}" if key in generators else key for key in masked]
        which = listing(names, at_most=5)
        notes.append(f"Left out, as two runs with no fault differ in nothing else: {which}.")
    notes += sorted({caveat for one in tried for caveat in one.judgement.caveats})
    if unstruck := [one for one in tried if not one.has_struck and not one.judgement.flaw]:
        first = unstruck[0].plan
        notes.append(
            f"The faults of {plural(len(unstruck), 'plan')} never struck, such as: {first}."
        )
    return notes
