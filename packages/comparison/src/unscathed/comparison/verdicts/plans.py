"""Judging trials against two baselines, by the job's contract."""

import functools
from collections.abc import Collection, Sequence

from unscathed.comparison.checks.checkpoints.unseen_saves import unseen_saves
from unscathed.comparison.checks.findings import Flaw, Judgement
from unscathed.comparison.checks.replicas.healing import judge_healing, why_replicas_differ
from unscathed.comparison.history.inferred.baseline import Baseline, why_unusable
from unscathed.comparison.history.inferred.expected_files import ExpectedFiles
from unscathed.comparison.history.inferred.noise import Noise
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.verdicts import controls
from unscathed.comparison.verdicts.resumes import judge_resumes
from unscathed.core.record.search import Job

_NEVER_SAVES = (
    "the job never saves in {out} before its last step, so there is nothing to resume from. "
    "Make it save its checkpoints there, and at least twice"
)


class Judge:
    def __init__(self, runs: Sequence[Trial], job: Job) -> None:
        """`runs` have no fault. Any after the first two show what else may differ in files."""
        self.runs, self.job, self.contract = runs, job, job.contract
        self.baseline = Baseline(*runs[:2])
        self.noise = Noise(self.baseline) if job.contract == "tolerance" else None

    @functools.cached_property
    def _files(self) -> ExpectedFiles:
        later = [run for run in self.runs[2:] if not why_unusable(run)]
        share = max(self.noise.limits.values(), default=0.0) if self.noise else None
        return ExpectedFiles(self.baseline, later, _restart_options(self.job), share)

    @functools.cached_property
    def obstacle(self) -> Flaw | None:
        """Why no fault could prove anything about this job."""
        baseline = self.baseline
        if self.contract == "lossy":
            reason = why_replicas_differ(baseline)
            return Flaw("replicas", "", reason, verdict="inconclusive") if reason else None
        if not baseline.have_equal_lengths or not (self.noise or baseline.repeats):
            return Flaw("repeatable", "", self._variation(), verdict="inconclusive")
        # What a job writes before its first update may be just the start of a log.
        is_midway = any(save.position for save in baseline.saves)
        if not is_midway and not (baseline.saves and self._files.has_early_save):
            never = Flaw("checkpoints", "", _NEVER_SAVES, verdict="inconclusive")
            return unseen_saves(baseline, self._files, read_back=None) or never
        return None

    def doubts(self, read_back: Collection[str]) -> list[Flaw]:
        """What keeps the job from passing, however its plans have gone."""
        if self.contract == "lossy":
            return []
        later = (Judge([self.runs[1], run], self.job) for run in self.runs[2:] if run.training)
        variations = [judge.obstacle for judge in later if not judge.baseline.repeats]
        unseen = unseen_saves(self.baseline, self._files, read_back)
        return list(filter(None, [*variations[: 0 if self.noise else 1], unseen]))

    def _variation(self) -> str:
        how = "make different numbers of steps"
        if at := self.baseline.first_variation():
            how = f"differ from step {at.step} on, first in {at.part} {at.name}"
        way_out = "" if self.noise else ", or judge it against its own noise: --contract tolerance"
        advice = self.baseline.what_to_seed()
        return f"the job differs from itself: two runs with no fault {how}. {advice}{way_out}"

    def judge(self, trial: Trial, read_back: Collection[str]) -> Judgement:
        once = functools.partial(self._judge_once, read_back=read_back)
        judgement = once(trial)
        if self.contract != "lossy":
            controls.rule_out_chance(trial, judgement, once)
            controls.rule_out_outside_files(self.baseline, trial, judgement, once)
            controls.require_save_on_sigterm(self.baseline, trial, judgement, once)
        return judgement

    def _judge_once(self, trial: Trial, read_back: Collection[str]) -> Judgement:
        if trial.error:
            return Judgement(Flaw("record", "", trial.error, verdict="inconclusive"))
        if self.contract == "lossy":
            return judge_healing(self.baseline, trial)
        return judge_resumes(self.baseline, self._files, trial, read_back, self.noise)


def _restart_options(job: Job) -> set[str]:
    """The names of the options that only a restart is given, as argparse would store them."""
    words = {w for r in job.replicas for w in r.restart_command or () if w not in r.command}
    return {word.partition("=")[0].lstrip("-+").replace("-", "_") for word in words}
