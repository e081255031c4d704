"""The clock of a check's events: the harness's monotonic one, on whichever machine they happen."""

import os
import time

from unscathed.core.probe_variables import CLOCK_VARIABLE


def now() -> float:
    return time.monotonic() + float(os.environ.get(CLOCK_VARIABLE, 0))
