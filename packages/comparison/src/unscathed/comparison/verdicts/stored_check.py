"""Reading the folder of a check, and judging each plan that it has tried."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from unscathed.comparison.checks.findings import FILES, Flaw, Judgement
from unscathed.comparison.history.inferred.baseline import why_unusable
from unscathed.comparison.history.inferred.saves import templates_read
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.verdicts.controls import by_chance
from unscathed.comparison.verdicts.plans import Judge
from unscathed.core.record.search import SEARCH_FILE, FaultPlan, Search


class Tried(NamedTuple):
    number: int
    plan: FaultPlan
    trial: Trial
    judgement: Judgement

    @property
    def has_struck(self) -> bool:
        return len(self.trial.fired) == len(self.plan.triggers)


@dataclass(frozen=True)
class StoredCheck:
    search: Search
    # The runs with no fault.
    runs: list[Trial]
    # None unless two of those can serve as baselines.
    judge: Judge | None
    tried: list[Tried]
    # What keeps the job from passing, whatever its plans have shown.
    doubts: list[Flaw]


def read_check(folder: Path) -> StoredCheck:
    search = Search.load(folder / SEARCH_FILE)
    runs = [Trial(folder / "baseline" / str(number)) for number in search.baselines]
    unusable = next(filter(None, map(why_unusable, runs[:2])), None)
    if unusable or len(runs) < 2:
        reason = unusable or "the search ended before the job had run twice with no fault"
        return StoredCheck(
            search, runs, None, [], [Flaw("trained", "", reason, None, "inconclusive")]
        )
    judge = Judge(runs, search.job)
    if judge.obstacle:
        return StoredCheck(search, runs, judge, [], [judge.obstacle])
    plans = dict(enumerate(search.plans[: search.tried], 1))
    trials = {n: Trial(folder / "target" / str(n), plan.triggers) for n, plan in plans.items()}
    read_back = templates_read(trials.values())
    tried = [Tried(n, plans[n], t, judge.judge(t, read_back)) for n, t in trials.items()]
    doubts = judge.doubts(read_back)
    _withdraw_what_may_be_chance(tried, doubts)
    return StoredCheck(search, runs, judge, tried, doubts)


def _withdraw_what_may_be_chance(tried: list[Tried], doubts: list[Flaw]) -> None:
    """Once any run shows that the job differs from itself, no plan can prove such a difference."""
    flaws = [*doubts, *filter(None, (one.judgement.flaw for one in tried))]
    kinds = {flaw.kind for flaw in flaws if flaw.check == "repeatable"}
    # A value in a file may vary, as a time does, while the training does not.
    training_varies = bool(kinds - {FILES, "erased"})
    for one in tried:
        flaw = one.judgement.flaw
        if flaw and flaw.may_be_chance and (training_varies or flaw.kind in kinds):
            one.judgement.flaw = by_chance(flaw)
