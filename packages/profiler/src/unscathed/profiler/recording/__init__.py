"""What runs inside a job, and turns the marks of its timers into one record a step."""

from unscathed.profiler.recording.profiler import Profiler

__all__ = ["Profiler"]
