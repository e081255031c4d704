"""From the timings of all ranks to who is slow. It never learns what faults were planned."""

from unscathed.profiler.analysis.api import analyse_and_export

__all__ = ["analyse_and_export"]
