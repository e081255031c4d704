"""result.json: the verdict on a run."""

from typing import Literal

from unscathed.core.record.base import Contract, Document, Model, Part
from unscathed.core.record.plan import PlannedFault

RESULT_FILE = "result.json"
COMPARE_FILE = "compare_fn.json"

Verdict = Literal["pass", "fail", "inconclusive"]


class CheckResult(Model):
    name: str
    verdict: Verdict | Literal["skipped"]
    message: str


class FaultResult(PlannedFault):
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
