"""Times the stages of a training step, and names the rank that holds up the others.

`Profiler` runs inside a job, so it needs only the standard library and the job's own torch.
"""

from typing import TYPE_CHECKING

from unscathed.core.lazy import load_on_use

__all__ = ["Analysis", "Monitor", "Profiler", "Straggler", "analyse"]

if TYPE_CHECKING:
    from unscathed.profiler.analysis.api import analyse
    from unscathed.profiler.analysis.monitor import Monitor
    from unscathed.profiler.findings import Analysis, Straggler
    from unscathed.profiler.recording.profiler import Profiler
else:
    __getattr__, __dir__ = load_on_use(
        globals(),
        {
            "analysis.api": ["analyse"],
            "analysis.monitor": ["Monitor"],
            "findings": ["Analysis", "Straggler"],
            "recording.profiler": ["Profiler"],
        },
    )
