"""An analysis as the named numbers that metric loggers take."""

from collections.abc import Iterator

import numpy as np

from unscathed.profiler.analysis.table import Table
from unscathed.profiler.findings import Analysis

_MOST_POINTS = 1000


def metrics_at(step: int, table: Table, analysis: Analysis) -> dict[str, float]:
    """Their number does not grow with that of the ranks, but for those that are named."""
    named = [one for one in analysis.stragglers if one.first_step <= step]
    # The latest step need not be one of the slow ones.
    named = [one for one in named if step <= one.last_step or step == table.step[-1]]
    values = {
        "stragglers/count": float(len(named)),
        "stragglers/too_thin": float(analysis.too_thin is not None),
        "stragglers/lost_share": max((one.lost_share for one in named), default=0.0),
    }
    for one in named:
        who = "everyone" if one.cell is None else f"cell{one.cell}_rank{one.rank}"
        values.setdefault(f"stragglers/slowdown/{who}/{one.stage}", one.slowdown)
    rows = slice(*np.searchsorted(table.step, [step, step + 1]))
    for stage, seconds in table.stages.items():
        values[f"stages/{stage}/median_s"] = float(np.median(seconds[rows]))
        values[f"stages/{stage}/max_s"] = float(seconds[rows].max())
    return values


def metrics_by_step(table: Table, analysis: Analysis) -> Iterator[tuple[dict[str, float], int]]:
    steps = np.unique(table.step)
    for step in steps[:: -(-len(steps) // _MOST_POINTS) or 1].tolist():
        yield metrics_at(step, table, analysis), step
