"""Applying the checks to a stored run or search, which gives its result."""

from unscathed.comparison.verdicts.controls import judge_plan
from unscathed.comparison.verdicts.of_check import result_of_check
from unscathed.comparison.verdicts.plans import Judgement, judge_baselines
from unscathed.comparison.verdicts.proofs import Repaired, can_be_proved
from unscathed.comparison.verdicts.stored_check import read_check
from unscathed.comparison.verdicts.verifying import evidence_folder, holds_check

__all__ = [
    "Judgement",
    "Repaired",
    "can_be_proved",
    "evidence_folder",
    "holds_check",
    "judge_baselines",
    "judge_plan",
    "read_check",
    "result_of_check",
]
