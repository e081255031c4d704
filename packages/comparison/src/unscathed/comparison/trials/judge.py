"""Judging trials against two baselines, by the job's contract."""

import functools
from collections.abc import Collection

from unscathed.comparison.trials.baseline import Baseline
from unscathed.comparison.trials.closeness import Noise
from unscathed.comparison.trials.findings import Flaw, Judgement
from unscathed.comparison.trials.healing import judge_healing, why_replicas_differ
from unscathed.comparison.trials.resumes import judge_resumes
from unscathed.comparison.trials.trial import Trial
from unscathed.core.record.base import Contract

_NEVER_SAVES = (
    "the job never saves in {out} before its last step, so there is nothing to resume from. "
    "Make it save its checkpoints there, and at least twice"
)


class Judge:
    def __init__(self, baseline: Baseline, contract: Contract) -> None:
        self.baseline, self.contract = baseline, contract
        self.noise = Noise(baseline) if contract == "tolerance" else None

    @functools.cached_property
    def obstacle(self) -> Flaw | None:
        """Why no fault could prove anything about this job."""
        baseline = self.baseline
        if self.contract == "lossy":
            reason = why_replicas_differ(baseline)
            return Flaw("replicas", "", reason, verdict="inconclusive") if reason else None
        if not baseline.have_equal_lengths or not (self.noise or baseline.repeats):
            return Flaw("repeatable", "", self._variation(), verdict="inconclusive")
        if not baseline.saves:
            return Flaw("checkpoints", "", _NEVER_SAVES, verdict="inconclusive")
        return None

    def _variation(self) -> str:
        how = "make different numbers of steps"
        if at := self.baseline.first_variation():
            how = f"differ from step {at.step} on, first in {at.part} {at.name}"
        way_out = "" if self.noise else ", or judge it against its own noise: --contract tolerance"
        advice = self.baseline.what_to_seed()
        return f"the job differs from itself: two runs with no fault {how}. {advice}{way_out}"

    def judge(self, trial: Trial, read_back: Collection[str]) -> Judgement:
        if trial.error:
            message = f"the probe could not read the job's state: {trial.error}"
            return Judgement(Flaw("record", "", message, verdict="inconclusive"))
        if self.contract == "lossy":
            return judge_healing(self.baseline, trial)
        return judge_resumes(self.baseline, trial, read_back, self.noise)
