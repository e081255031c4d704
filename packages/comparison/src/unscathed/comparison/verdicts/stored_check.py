"""Reading the folder of a check, and judging each plan that it has tried."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from unscathed.comparison.checks.protocol import ERASED, FILES, NOISY, unproven
from unscathed.comparison.history.inferred.run import Expectations, InferredRun
from unscathed.comparison.history.inferred.saves import templates_read
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.inferred.usability import why_unusable
from unscathed.comparison.verdicts.controls import by_chance, judge_plan
from unscathed.comparison.verdicts.plans import Judgement, judge_baselines
from unscathed.core.record.result import PlanOutcome
from unscathed.core.record.search import SEARCH_FILE, FaultPlan, StoredSearch


class Tried(NamedTuple):
    plan: FaultPlan
    run: InferredRun
    judgement: Judgement

    @property
    def outcome(self) -> PlanOutcome:
        if problem := self.judgement.problem:
            return "fail" if problem.verdict == "fail" else "inconclusive"
        return "pass" if self.run.trial.have_all_struck else "never struck"


@dataclass(frozen=True)
class StoredCheck:
    search: StoredSearch
    # The runs with no fault, and the judgement on them.
    runs: list[Trial]
    of_baselines: Judgement
    tried: list[Tried]


def read_check(folder: Path) -> StoredCheck:
    search = StoredSearch.load(folder / SEARCH_FILE)
    runs = [Trial(folder / "baseline" / str(number)) for number in search.baselines]
    unusable = next(filter(None, map(why_unusable, runs[:2])), None)
    if unusable or len(runs) < 2:
        reason = unusable or "the search ended before the job had run twice with no fault"
        return StoredCheck(search, runs, Judgement(problem=unproven(reason, check="trained")), [])
    plans = dict(enumerate(search.plans[: search.tried], 1))
    trials = {
        n: Trial(folder / "target" / str(n), plan.faults, like=runs[1]) for n, plan in plans.items()
    }
    expected = Expectations(runs, search.job, templates_read(trials.values()), folder)
    of_baselines = judge_baselines(expected)
    if of_baselines.problem and of_baselines.problem.ends_judging:
        return StoredCheck(search, runs, of_baselines, [])
    inferred = {n: InferredRun(expected, trial, n) for n, trial in trials.items()}
    tried = [Tried(plans[n], run, judge_plan(run)) for n, run in inferred.items()]
    _withdraw_what_may_be_chance(of_baselines, [one.judgement for one in tried])
    return StoredCheck(search, runs, of_baselines, tried)


def _withdraw_what_may_be_chance(of_baselines: Judgement, of_plans: list[Judgement]) -> None:
    """Once any run shows that the job differs from itself, no plan can prove such a difference."""
    problems = filter(None, (judgement.problem for judgement in (of_baselines, *of_plans)))
    kinds = {problem.kind for problem in problems if problem.check == "repeatable"}
    # A value in a file may vary, as a time does, while the training does not.
    training_varies = bool(kinds - {FILES, ERASED, NOISY})
    for judgement in of_plans:
        problem = judgement.problem
        if problem and problem.may_be_chance and (training_varies or problem.kind in kinds):
            judgement.problem = by_chance(problem)
