"""Keeping the faults of `check` inside {out}, and each run's other writes to itself.

Every call with which the job opens or changes a file waits until its reaper has seen it.
"""

from unscathed.execution.guarding.out_log import OutHistory, Version

__all__ = ["OutHistory", "Version"]
