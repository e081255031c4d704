"""result.json: the verdict on a run."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from unscathed.core.faults.fault import Fault
from unscathed.core.record.base import Contract, Count, Document, Model, Part

RESULT_FILE = "result.json"
COMPARE_FILE = "compare_fn.json"

Verdict = Literal["pass", "fail", "inconclusive"]
PlanOutcome = Verdict | Literal["never struck"]
NOT_REACHED = "not reached"
"""The message of a check that another one's problem has kept from being made."""
WORST_FIRST = ("fail", "inconclusive", "pass", "never struck", "skipped")


class CheckResult(Model):
    name: str
    verdict: Verdict | Literal["skipped"]
    message: str


@dataclass(frozen=True, kw_only=True)
class FaultResult(Fault):
    """A fault, and what came of it."""

    phase: str
    fired: bool
    stall_s: float | None = None
    heal_s: float | None = None
    effect: str | None = None


class Divergence(Model):
    step: int
    cell: int
    rank: int
    part: Part
    name: str
    phase: str
    # What had just happened to that rank, such as "right after its heal from cell 0".
    context: str
    description: str
    equal: tuple[str, ...]


class Result(Document):
    verdict: Verdict
    contract: Contract
    scenario: str
    mode: str
    step_s: float | None
    goodput: float | None = None
    checks: tuple[CheckResult, ...]
    faults: tuple[FaultResult, ...]
    first_divergence: Divergence | None
    # The entry of a sweep's matrix that this run answers.
    job_id: str | None = None


class CompareOutcome(Document):
    """What a user's own comparison said, stored because `verify` cannot run it again."""

    verdict: Verdict
    message: str


class Cause(Model):
    """One reason why a search does not pass, with the smallest plan that shows it."""

    check: str
    message: str
    divergence: Divergence | None
    # That plan's number, its faults in words, and its faults as --fault takes them.
    plan: Count
    faults: str
    specs: tuple[str, ...]
    # The folder that replays it, within the search's own.
    folder: str
    # How many plans show this cause.
    plans: Count
    # What to change in the job, for a failure of `check`.
    advice: str = ""
    # The job's own name for the state at fault, and what is wrong with that.
    name: str | None = None
    detail: str = ""
    # Whether the run is equal with all the proved causes put right, and not without this one.
    is_proved: bool = False
    # Where that state is made, or where the resume crashed. It is relative to the job's folder.
    file: str | None = None
    line: Count | None = None


class Coverage(Model):
    family: str
    planned: Count
    covered: Count


class PlanResult(Model):
    """How one plan of a check ended."""

    number: Count
    family: str
    # That of its last fault. Any before that only sets up the recovery which the last one strikes.
    kind: str
    # Its faults in words.
    faults: str
    outcome: PlanOutcome | Literal["not tried"]
    # What is wrong or unproven.
    message: str = ""
    # False if it was run for the sake of another, as in shrinking.
    is_counted: bool = True

    def __str__(self) -> str:
        return f"plan {self.number}: {self.faults}"


class SearchResult(Result):
    """The result of `check` or `explore`."""

    plans_tried: Count
    # Whether there was a bound, or the search was interrupted, and the plans that this left.
    is_bounded: bool = False
    untried: tuple[str, ...] = ()
    causes: tuple[Cause, ...]
    coverage: tuple[Coverage, ...]
    notes: tuple[str, ...]
    # Whether the job's GPUs were emulated on the CPU.
    emulated_cuda: bool = False
    # After how many updates the job was ended, if it was.
    first_steps: Count | None = None
    # Every plan of a check, in order.
    plans: tuple[PlanResult, ...] = ()

    @property
    def plans_planned(self) -> int:
        return max(sum(family.planned for family in self.coverage), self.plans_tried)

    @property
    def plans_by_kind(self) -> dict[str, list[PlanResult]]:
        kinds: dict[str, list[PlanResult]] = {}
        for plan in self.plans:
            kinds.setdefault(plan.kind, []).append(plan)
        return kinds


def worst_verdict(checks: Iterable[CheckResult]) -> Verdict:
    verdicts = {check.verdict for check in checks}
    return (
        "fail" if "fail" in verdicts else "inconclusive" if "inconclusive" in verdicts else "pass"
    )


def coverage_of(planned: Mapping[str, int], covered: Iterable[str]) -> tuple[Coverage, ...]:
    """From the number of plans in each family, and the family of each plan that was covered."""
    counts = Counter(covered)
    return tuple(Coverage(family=f, planned=n, covered=counts[f]) for f, n in planned.items())
