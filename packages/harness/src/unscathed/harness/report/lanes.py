"""Drawing a timeline: spans and marks, in lanes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from unscathed.harness.report import charts
from unscathed.harness.report.charts import Json, hover, label

_SPANS = {
    "committed step": charts.PALE_BLUE,
    "aborted try": charts.AMBER,
    "rolled back": charts.GREY,
    "training": charts.PALE_GREEN,
    "down": charts.PALE_RED,
    "starting": "#fbe8bd",
}
# Each has its own height within a lane, since a fault and its shrink are close in time.
_MARKS = {
    "shrink": ("triangle-down", charts.INK, 0.2),
    "heal": ("triangle-up", charts.GREEN, 0.2),
    "checkpoint": ("diamond", charts.BLUE, 0.0),
    "resume": ("triangle-right", charts.PURPLE, 0.0),
    "action": ("square", charts.MUTED, -0.2),
    "fault": ("x", charts.RED, -0.2),
    "first divergence": ("star", charts.RED, 0.0),
}
_ROOMY_LANES = 10
_CROWD = 60


class Span(NamedTuple):
    kind: str
    lane: str
    start: float
    end: float
    about: str
    text: str = ""
    # The seconds of it that are not drawn.
    cut: float = 0.0

    @property
    def seconds(self) -> float:
        return self.end - self.start + self.cut


class Mark(NamedTuple):
    kind: str
    lane: str
    t: float
    about: str


def draw(
    lanes: Sequence[str],
    spans: Sequence[Span],
    marks: Sequence[Mark],
    phases: Sequence[tuple[float, str]],
) -> Json:
    rows = {lane: row for row, lane in enumerate(lanes)}
    spans_of, marks_of = defaultdict[str, list[Span]](list), defaultdict[str, list[Mark]](list)
    for span in spans:
        if span.lane in rows:
            spans_of[span.kind].append(span)
    for mark in marks:
        if mark.lane in rows:
            marks_of[mark.kind].append(mark)
    size = 12 if len(marks) < _CROWD and len(lanes) <= _ROOMY_LANES else 8
    traces = [_bars(kind, spans_of[kind], rows) for kind in _SPANS if kind in spans_of]
    traces += [_symbols(kind, marks_of[kind], rows, size) for kind in _MARKS if kind in marks_of]
    above = {"yref": "paper", "y": 1, "yanchor": "bottom", "xanchor": "left", "showarrow": False}
    rule = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    rule |= {"line": {"color": charts.MUTED, "width": 1, "dash": "dot"}}
    unit = "seconds, without the start-up and shutdown of each phase"
    if any(span.cut for span in spans):
        unit = "seconds, with long restarts cut short"
    return charts.figure(
        traces,
        110 + len(lanes) * (36 if len(lanes) <= _ROOMY_LANES else 16),
        charts.titled(unit),
        charts.ticks(dict(enumerate(lanes))) | {"range": [len(lanes) - 0.5, -0.5]},
        barmode="overlay",
        showlegend=True,
        legend={"orientation": "h", "x": 0, "yref": "container", "y": 0, "yanchor": "bottom"},
        uniformtext={"mode": "hide", "minsize": 10},
        shapes=[{**rule, "x0": t, "x1": t} for t, _ in phases[1:]],
        annotations=[
            {**above, "x": t, "text": label(name), "font": {"color": charts.MUTED}}
            for t, name in phases
        ],
    )


def _bars(kind: str, spans: Sequence[Span], rows: dict[str, int]) -> Json:
    # An edge parts one step from the next, but would cover a span that is short.
    is_parted = kind in ("committed step", "rolled back") and len(spans) < _CROWD
    edge = {"color": "white", "width": int(is_parted)}
    return {
        "type": "bar",
        "name": kind,
        "orientation": "h",
        "y": [rows[span.lane] for span in spans],
        "base": [round(span.start, 4) for span in spans],
        "x": [round(span.end - span.start, 4) for span in spans],
        "width": 0.72,
        "marker": {"color": _SPANS[kind], "line": edge},
        "text": [label(span.text) for span in spans],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "hovertext": [hover(span.about, f"{span.seconds:.3g} s") for span in spans],
        "hoverinfo": "text",
    }


def _symbols(kind: str, marks: Sequence[Mark], rows: dict[str, int], size: int) -> Json:
    symbol, colour, shift = _MARKS[kind]
    size = 16 if symbol == "star" else size
    edge = {"color": "white", "width": 1}
    return {
        "type": "scatter",
        "name": kind,
        "mode": "markers",
        "x": [round(mark.t, 4) for mark in marks],
        "y": [rows[mark.lane] + shift for mark in marks],
        "marker": {"symbol": symbol, "color": colour, "size": size, "line": edge},
        "cliponaxis": False,
        "hovertext": [hover(mark.about) for mark in marks],
        "hoverinfo": "text",
    }
