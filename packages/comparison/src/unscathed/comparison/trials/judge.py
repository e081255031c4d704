"""Judging trials against two baselines, by the job's contract."""

import functools
from collections.abc import Collection, Sequence

from unscathed.comparison.trials.baseline import Baseline
from unscathed.comparison.trials.closeness import Noise
from unscathed.comparison.trials.findings import Flaw, Judgement
from unscathed.comparison.trials.healing import judge_healing, why_replicas_differ
from unscathed.comparison.trials.resumes import judge_resumes
from unscathed.comparison.trials.trial import Trial
from unscathed.core.record.base import Contract
from unscathed.core.text import listing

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
            return Judgement(Flaw("record", "", trial.error, verdict="inconclusive"))
        if self.contract == "lossy":
            return judge_healing(self.baseline, trial)
        judgement = judge_resumes(self.baseline, trial, read_back, self.noise)
        if not judgement.flaw and (paths := self._needed_outside(trial, read_back)):
            message = (
                f"a restart read {listing(paths, at_most=3)}, which the job saved outside {{out}}, "
                "where no fault strikes. Save it in {out}"
            )
            judgement.flaw = Flaw("checkpoints", "outside", message, verdict="inconclusive")
        return judgement

    def _needed_outside(self, trial: Trial, read_back: Collection[str]) -> Sequence[str]:
        """The files outside {out} that a restart read, unless it does as well without them."""
        outside, control = trial.log.outside, trial.control
        shared = {*self.baseline.second.log.outside.left_alone, *outside.left_alone}
        if doubtful := [p for p in outside.read_back if p in shared or p in outside.resumed_from]:
            return doubtful
        if control is None or control.error or len(control.fired) < len(trial.fired):
            return outside.read_back
        is_needed = judge_resumes(self.baseline, control, read_back, self.noise).flaw
        return outside.read_back if is_needed else ()
