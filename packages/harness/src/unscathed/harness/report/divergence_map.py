"""The map of steps by tensors, which shows where divergence began and how it spread."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import get_args

from unscathed.comparison.history import StoredRun
from unscathed.core.record.base import Part
from unscathed.core.record.result import Divergence
from unscathed.core.text import natural_order
from unscathed.harness.report import charts
from unscathed.harness.report.charts import Chart, Json, Section, hover, label
from unscathed.harness.report.state_grid import Column, StateGrid, Steps, Tensor

EQUAL, MISSING, DIFFERS = range(3)

_TITLE = "Divergence by step and tensor"
_COLOURS = (charts.PALE_GREEN, charts.AMBER, charts.RED)
_MOST_ROWS_OF_A_PART = 100
_MOST_NAMED_ROWS = 24
_MOST_TICKS = 16
# In pixels, which are the unit of the vertical axis.
_HEIGHT, _LINE, _GAP = 300, 16, 4

Row = Sequence[Tensor]


def divergence_map(run: StoredRun, at: Divergence | None) -> Section:
    if "state" not in run.plan.checks:
        reason = run.plan.skipped.get("state", "the plan does not ask for it")
        return Section("map", _TITLE, f"The state was not compared: {reason}.")
    grid = StateGrid(run)
    if not grid.tensors:
        return Section("map", _TITLE, "No state was recorded that could be compared.")
    # The cause that is named may be no recorded tensor, as when it is the samples.
    cause = at and (at.part, re.sub(r"^micro_batch\.[0-9]+/", "", at.name))
    bands = _bands(grid.tensors | ({cause} if cause else set()))
    rows, edges, names = _stacked(bands)
    columns = [(column, _span(grid.steps, n)) for n, column in enumerate(grid.columns)]
    cells = [[_cell(row, name, *column) for column in columns] for row, name in map(_named, rows)]
    values = [[value for value, _ in line] for line in cells]
    trace = charts.grid(values, _COLOURS, [[text for _, text in line] for line in cells])
    trace |= {"y": edges, "xgap": 2 if len(columns) <= 60 else 0}
    marks: Json = {}
    if at and (index := grid.steps.index(at.phase, at.step)) is not None:
        row = next(n for n, row in enumerate(rows) if cause in row)
        column = index // grid.steps.per_column
        marks = _pointer(at, column, len(columns), (edges[row], edges[row + 1]))
    every = math.ceil(len(columns) / _MOST_TICKS)
    steps = {n: grid.steps.name(n * grid.steps.per_column) for n in range(0, len(columns), every)}
    x = charts.ticks(steps) | charts.titled("step") | {"range": [-0.5, len(columns) - 0.5]}
    y = charts.ticks(names) | {"range": [edges[-1], 0]}
    figure = charts.figure([trace], edges[-1] + 80, x, y, **marks)
    equal = "equal" if run.plan.contract == "exact" else "within the rules"
    key = list(zip((equal, "evidence is missing", "differs"), _COLOURS, strict=True))
    return Section("map", _TITLE, _caption(grid.steps, rows), [Chart(figure)], key)


def _caption(steps: Steps, rows: Sequence[Row]) -> str:
    is_binned = max(map(len, rows)) > 1
    caption = f"A row is {'one or more tensors' if is_binned else 'one tensor'} on all ranks"
    if steps.per_column > 1:
        caption += f", and a column is {steps.per_column:,} steps"
    worst = " A square shows the worst that it covers." * (is_binned or steps.per_column > 1)
    return f"{caption}.{worst}"


def _bands(tensors: set[Tensor]) -> dict[str, list[Row]]:
    bands: dict[str, list[Row]] = {}
    for part in get_args(Part):
        alike = sorted((t for t in tensors if t[0] == part), key=lambda t: natural_order(t[1]))
        if size := math.ceil(len(alike) / _MOST_ROWS_OF_A_PART):
            bands[part] = [alike[at : at + size] for at in range(0, len(alike), size)]
    return bands


def _stacked(bands: dict[str, list[Row]]) -> tuple[list[Row], list[float], dict[float, str]]:
    """The rows with an empty one between parts, their edges, and the names on the axis."""
    count = sum(map(len, bands.values()))
    rows, edges, names = list[Row](), [0.0], dict[float, str]()
    for part, band in bands.items():
        if rows:
            rows.append(())
            edges.append(edges[-1] + _GAP)
        # A part of one row is as easy to see as a part of hundreds.
        height = max(min(_HEIGHT / count, _LINE), _LINE / len(band), 1.5)
        height = _LINE if count <= _MOST_NAMED_ROWS else height
        own = [edges[-1] + height * n for n in range(len(band) + 1)]
        if count <= _MOST_NAMED_ROWS:
            middles = (sum(pair) / 2 for pair in itertools.pairwise(own))
            names |= {y: " ".join(row[0]) for y, row in zip(middles, band, strict=True)}
        else:
            names[(own[0] + own[-1]) / 2] = part
        rows += band
        edges += own[1:]
    return rows, edges, names


def _named(row: Row) -> tuple[Row, str]:
    more = f" and {len(row) - 1} more" if len(row) > 1 else ""
    return row, hover(" ".join(row[0]) + more) if row else ""


def _span(steps: Steps, column: int) -> str:
    indices = steps.indices(column)
    ends = dict.fromkeys(steps.name(index) for index in (indices[0], indices[-1]))
    text = " to ".join(ends)
    return hover(f"step{'s' * (len(ends) > 1)} {text}" if text[0].isdigit() else text)


def _cell(row: Row, name: str, column: Column, when: str) -> tuple[int | None, str]:
    for tensor in row:
        if where := column.differing.get(tensor):
            return DIFFERS, hover(" ".join(tensor), f"differs: {where}")
    if row and column.gap:
        return MISSING, f"{name}<br>{hover(column.gap)}"
    if not column.missing.isdisjoint(row):
        return MISSING, f"{name}<br>{when}: a side did not record it"
    if not column.recorded.isdisjoint(row):
        return EQUAL, f"{name}<br>{when}: no difference"
    return None, ""


def _pointer(at: Divergence, column: int, columns: int, y: tuple[float, float]) -> Json:
    side = -1 if column >= columns / 2 else 1
    note = {
        "x": column + side / 2,
        "y": sum(y) / 2,
        "text": f"<b>First: step {at.step}</b><br>{label(at.name, 56)}",
        "xanchor": "right" if side < 0 else "left",
        "align": "left",
        "ax": 30 * side,
        "ay": 0,
        "arrowhead": 2,
        "arrowcolor": charts.INK,
        "bgcolor": "white",
        "bordercolor": charts.INK,
        "borderpad": 4,
    }
    box = charts.outline((column - 0.5, column + 0.5), (y[0] - 1, y[1] + 1))
    return {"annotations": [note], "shapes": [box]}
