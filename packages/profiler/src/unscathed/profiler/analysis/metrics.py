"""An analysis as the named numbers that metric loggers take, and a writer for TensorBoard."""

import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from unscathed.core.errors import UsageError
from unscathed.profiler.analysis.table import Table
from unscathed.profiler.findings import Analysis

_MOST_POINTS = 1000


def metrics_at(step: int, table: Table, analysis: Analysis) -> dict[str, float]:
    """The metrics of one step. Only a rank that is named as a straggler gets its own."""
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


class TensorBoard:
    def __init__(self, folder: Path) -> None:
        if folder.is_file():
            raise UsageError(f"{folder} is a file. TensorBoard needs a folder.")
        self._path = folder / f"events.out.tfevents.{int(time.time())}.{secrets.token_hex(4)}"

    def write(self, values: Mapping[str, float], step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), step=step)
        for tag, value in values.items():
            event.summary.value.add(tag=tag.encode(errors="replace"), simple_value=value)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            records = RecordWriter(file)
            if not file.tell():
                header = Event(wall_time=event.wall_time, file_version="brain.Event:2")
                records.write(header.SerializeToString())
            records.write(event.SerializeToString())
