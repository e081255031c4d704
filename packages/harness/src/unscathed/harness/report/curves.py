"""The loss and the other metrics, of the baseline and of the target."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from unscathed.comparison.history import History
from unscathed.core.record.result import Divergence
from unscathed.core.text import listing
from unscathed.harness.report import charts
from unscathed.harness.report.charts import Chart, Json, Section

Point = tuple[int, float]
Curves = Mapping[str, Sequence[Point]]

_MOST_CHARTS = 4
_MOST_POINTS = 2000
_FEW_POINTS = 50


def logged(history: History) -> Curves:
    """Each metric's mean over the ranks that logged it, in the steps that lasted."""
    found = defaultdict[str, list[Point]](list)
    for commit in history.lasting:
        values = defaultdict[str, list[float]](list)
        for report in commit.reports.values():
            for name, texts in report.metrics.items():
                values[name] += map(float, texts)
        for name, numbers in values.items():
            found[name].append((commit.step, mean(numbers)))
    return found


def mean(numbers: Sequence[float]) -> float:
    # A sum would round, and equal runs on other numbers of cells would then differ.
    return numbers[0] if len(set(numbers)) == 1 else sum(numbers) / len(numbers)


def curves(
    baseline: Curves, target: Curves, divergence: Divergence | None, resumes: Sequence[int] = ()
) -> Section:
    names = sorted({*baseline, *target}, key=lambda n: (n != "loss", "loss" not in n.lower(), n))
    if not names:
        return Section("curves", "Loss", "The job logged no metric.")
    caption = "The target's line lies on the baseline's for as long as the two are equal."
    if left := names[_MOST_CHARTS:]:
        caption += f" Not drawn: {listing(left, at_most=5)}."
    drawn = [
        Chart(_figure(baseline.get(name, ()), target.get(name, ()), divergence, resumes), name)
        for name in names[:_MOST_CHARTS]
    ]
    key = [("baseline", charts.PALE_BLUE), ("target", charts.INK)]
    return Section("curves", "Loss" if len(names) == 1 else "Loss and metrics", caption, drawn, key)


def _figure(
    baseline: Sequence[Point],
    target: Sequence[Point],
    at: Divergence | None,
    resumes: Sequence[int],
) -> Json:
    traces = [_line("baseline", baseline, charts.PALE_BLUE, 7), _line("target", target, charts.INK)]
    notes, shapes = [], []
    top = {"yref": "paper", "y": 1, "showarrow": False, "font": {"color": charts.RED, "size": 11}}
    for step in resumes:
        shapes.append(_rule(step, charts.PURPLE, "dot"))
        beside = {"xanchor": "left", "yanchor": "top", "font": {"color": charts.PURPLE, "size": 11}}
        notes.append({**top, **beside, "x": step, "text": "resume"})
    if at:
        shapes.append(_rule(at.step, charts.RED, "dash"))
        notes.append({**top, "x": at.step, "text": "first divergence", "yanchor": "bottom"})
    for row, (side, points) in enumerate({"baseline": baseline, "target": target}.items()):
        if bad := next((point for point in points if not math.isfinite(point[1])), None):
            text = f"the {side} is {bad[1]} at step {bad[0]}"
            shift = -14 * (row + bool(resumes))
            notes.append({**top, "x": bad[0], "text": text, "yanchor": "top", "yshift": shift})
    steps = [step for step, _ in (*baseline, *target)]
    x = charts.titled("step") | ({"dtick": 1} if max(steps) - min(steps) < 12 else {})
    return charts.figure(traces, 230, x, {}, hovermode="x", annotations=notes, shapes=shapes)


def _rule(step: int, colour: str, dash: str) -> Json:
    ends = {"x0": step, "x1": step, "yref": "paper", "y0": 0, "y1": 1}
    return {"type": "line", **ends, "line": {"color": colour, "width": 1, "dash": dash}}


def _line(side: str, points: Sequence[Point], colour: str, width: float = 1.5) -> Json:
    x: list[int | None] = []
    y: list[float | None] = []
    stride = math.ceil(len(points) / (_MOST_POINTS // 2)) if len(points) > _MOST_POINTS else 1
    for start in range(0, len(points), stride):
        bucket = points[start : start + stride]
        # No line is drawn across steps that were not logged.
        if start and bucket[0][0] != points[start - 1][0] + 1:
            x.append(None)
            y.append(None)
        finite = [point for point in bucket if math.isfinite(point[1])] or [bucket[0]]
        extremes = {min(finite, key=lambda p: p[1]), max(finite, key=lambda p: p[1])}
        for step, value in sorted(extremes):
            x.append(step)
            y.append(value if math.isfinite(value) else None)
    is_sparse = len(points) < _FEW_POINTS or None in y
    return {
        "type": "scatter",
        "name": side,
        "x": x,
        "y": y,
        "mode": "lines+markers" if is_sparse else "lines",
        "line": {"color": colour, "width": width},
        "marker": {"size": width + 3},
        "hovertemplate": f"{side} %{{y:.9g}}<extra></extra>",
    }
