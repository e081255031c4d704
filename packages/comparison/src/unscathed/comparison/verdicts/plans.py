"""Judging the runs of an unmodified job: those with no fault, and that of one plan."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from unscathed.comparison.checks import CHECKS
from unscathed.comparison.checks.protocol import NEVER_STRUCK, Check, Finding
from unscathed.comparison.history.inferred.run import Expectations, InferredRun
from unscathed.core.record.base import Contract


@dataclass
class Judgement:
    """What the checks found in the run of one plan, or in the runs with no fault."""

    # What each check concluded. Those after a decisive finding were not made.
    findings: list[Finding] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)
    # The finding that decides it, if it does not pass.
    problem: Finding | None = None
    # The control that has yet to be run, to settle a doubt.
    wanted_control: str | None = None

    def take(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.findings.append(finding)
            if finding.is_decisive:
                self.problem = finding
                return
            # A fault that never struck leaves a gap in the search, and no doubt about this run.
            if finding.verdict == "inconclusive" and finding.kind != NEVER_STRUCK:
                self.problem = self.problem or finding


def checks_under(contract: Contract) -> list[Check]:
    """The checks that apply to an unmodified job."""
    applying = (check for check in CHECKS.values() if contract in check.contracts)
    return [check for check in applying if check.inferred or check.baselines]


def judge_baselines(expected: Expectations) -> Judgement:
    """If its problem `ends_judging`, no fault could prove anything about this job."""
    judgement = Judgement()
    judgement.take(
        check.conclude(check.baselines(expected), judgement.notes)
        for check in checks_under(expected.job.contract)
        if check.baselines
    )
    return judgement


def judge_once(run: InferredRun) -> Judgement:
    judgement, checks = Judgement(), checks_under(run.plan.contract)
    # With a hole in the record, what is absent may only be lost.
    on_a_hole = [CHECKS["record"], CHECKS["partition"]]
    checks = on_a_hole if run.hole else [check for check in checks if check.inferred]
    findings = (check(run, judgement.notes) for check in checks)
    # The result names the plan in its own way.
    prefix = f"{run.target.phases[0]}: "
    judgement.take(replace(f, message=f.message.removeprefix(prefix)) for f in findings)
    return judgement
