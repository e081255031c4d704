"""From the timings of all ranks to who is slow. It never learns what faults were planned."""

from unscathed.profiler.analysis.api import conclude
from unscathed.profiler.analysis.metrics import metrics_by_step
from unscathed.profiler.analysis.reading import files_in, read_records
from unscathed.profiler.analysis.table import tabulate
from unscathed.profiler.analysis.tensorboard import TensorBoard
from unscathed.profiler.analysis.trace import write_trace

__all__ = [
    "TensorBoard",
    "conclude",
    "files_in",
    "metrics_by_step",
    "read_records",
    "tabulate",
    "write_trace",
]
