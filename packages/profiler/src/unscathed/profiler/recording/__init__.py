"""What runs inside a job, and turns the marks of its timers into one record a step."""

from unscathed.profiler.recording.profiler import Profiler
from unscathed.profiler.recording.timers import Timer

__all__ = ["Profiler", "Timer"]
