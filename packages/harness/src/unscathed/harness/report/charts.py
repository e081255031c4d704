"""What the charts share. A figure is a plain dictionary in plotly.js's schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unscathed.core.text import printable

Json = dict[str, Any]

INK, MUTED, RULE = "#1c2330", "#5d6778", "#e3e7ed"
RED, AMBER, GREEN, BLUE, PURPLE = "#cf2e3b", "#f0b13c", "#1a7f55", "#2f66c8", "#7a4fc0"
PALE_GREEN, PALE_BLUE, PALE_RED, GREY = "#c4e5d5", "#c9dbf6", "#f7d3d6", "#d5dae2"

_HOVER_WIDTH = 200
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\n": " "})


@dataclass(frozen=True)
class Chart:
    figure: Json
    title: str = ""


@dataclass(frozen=True)
class Section:
    """A part of the page. Its text is plain; only that in a figure has been escaped."""

    name: str
    title: str
    caption: str
    charts: Sequence[Chart] = ()
    # The colours that the charts use, by their meaning.
    key: Sequence[tuple[str, str]] = ()
    lines: Sequence[str] = ()


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a long text, since the names of tensors differ at either end."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-(limit // 2) :]}"
    return printable(text)


def label(text: str, limit: int = 44) -> str:
    """Shorten and escape a text, since plotly.js reads HTML, links included, in any."""
    return shorten(text, limit).translate(_ENTITIES)


def hover(*lines: str) -> str:
    return "<br>".join(label(line, _HOVER_WIDTH) for line in lines if line)


def figure(traces: Sequence[Json], height: float, x: Json, y: Json, **layout: Any) -> Json:
    axis = {"automargin": True, "zeroline": False, "gridcolor": RULE, "ticklabelstandoff": 6}
    return {
        "data": list(traces),
        "layout": {
            "height": round(height),
            "margin": {"l": 10, "r": 16, "t": 26, "b": 10},
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
            "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
            "hovermode": "closest",
            "showlegend": False,
            "xaxis": axis | x,
            "yaxis": axis | y,
            **layout,
        },
    }


def titled(text: str) -> Json:
    return {"title": {"text": text, "font": {"size": 12, "color": MUTED}, "standoff": 8}}


def ticks(names: Mapping[Any, str]) -> Json:
    """A numeric axis with names, since an axis of categories would merge two that read alike."""
    texts = [label(name) for name in names.values()]
    return {"tickvals": list(names), "ticktext": texts, "showgrid": False}


def grid(
    values: Sequence[Sequence[int | None]], colours: Sequence[str], hovers: Sequence[Sequence[str]]
) -> Json:
    """A heat map whose values are indices into `colours`."""
    count = len(colours)
    scale = [[(at + end) / count, colour] for at, colour in enumerate(colours) for end in (0, 1)]
    return {
        "type": "heatmap",
        "z": values,
        "zmin": -0.5,
        "zmax": count - 0.5,
        "colorscale": scale,
        "showscale": False,
        "hovertext": hovers,
        "hoverinfo": "text",
        "hoverongaps": False,
    }


def outline(x: tuple[float, float], y: tuple[float, float]) -> Json:
    corners = {"x0": x[0], "x1": x[1], "y0": y[0], "y1": y[1]}
    return {"type": "rect", **corners, "line": {"color": INK, "width": 2}}
