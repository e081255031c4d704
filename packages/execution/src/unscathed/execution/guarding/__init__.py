"""Watching and striking the files of a job under `check`, and keeping its other writes to its run.

Every call with which the job opens or changes a file waits until its reaper has seen it.
"""

from unscathed.execution.guarding.out_log import OutHistory, Version
from unscathed.execution.guarding.settings import Filter

__all__ = ["Filter", "OutHistory", "Version"]
