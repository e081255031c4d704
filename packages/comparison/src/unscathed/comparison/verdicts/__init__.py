"""Applying the checks to a stored run or search, which gives its result."""

from unscathed.comparison.verdicts.of_check import verify_search
from unscathed.comparison.verdicts.of_run import judge
from unscathed.comparison.verdicts.plans import Judge
from unscathed.comparison.verdicts.stored_check import Tried, read_check

__all__ = ["Judge", "Tried", "judge", "read_check", "verify_search"]
