"""The time of each rank in each stage of a step, against that of its peers."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from unscathed.core.errors import UnreadableError
from unscathed.core.text import natural_order
from unscathed.harness.report import charts
from unscathed.harness.report.charts import Chart, Section, hover
from unscathed.harness.results import straggler_check as stragglers
from unscathed.profiler.findings import RankTimes
from unscathed.profiler.stages import COMMUNICATION, QUEUED, WAITING, place_in_a_step

_TITLE = "Time by rank and stage"

_CAPTION = (
    "Mean milliseconds a step. The colour compares a rank with the others that hold the same "
    "shard. Waiting has no colour."
)
_ENOUGH_PEERS = 64
# It is the others that spend time here when one rank is slow.
_IDLE = (COMMUNICATION, WAITING, QUEUED)
_SCALE = [[0, "#6f9be0"], [0.5, "#f3f4f7"], [1, "#e8626c"]]
# So that the noise of an even run stays pale.
_FULL_COLOUR = 0.25
_MOST_NUMBERED_ROWS = 64


def heat_map(folder: Path) -> Section:
    try:
        analysis = stragglers.analyse_run(folder)
    except UnreadableError as error:
        return Section("stages", _TITLE, f"The timings cannot be read: {error}")
    if not analysis.ranks:
        return Section("stages", _TITLE, "The target recorded no timings.")
    ranks = sorted(analysis.ranks, key=lambda r: (natural_order(r.shard), r.cell, r.rank))
    stages = sorted({stage for rank in ranks for stage in rank.seconds}, key=place_in_a_step)
    shards = defaultdict[str, list[RankTimes]](list)
    for rank in ranks:
        shards[rank.shard].append(rank)
    cells = [[_cell(rank, stage, shards[rank.shard]) for stage in stages] for rank in ranks]
    is_numbered = len(ranks) <= _MOST_NUMBERED_ROWS
    trace = {
        "type": "heatmap",
        "z": [[excess for excess, _, _ in row] for row in cells],
        "text": [[number for _, number, _ in row] for row in cells],
        "hovertext": [[about for _, _, about in row] for row in cells],
        "hoverinfo": "text",
        "hoverongaps": False,
        "texttemplate": "%{text}" if is_numbered else "",
        "textfont": {"color": charts.INK, "size": 11},
        "zmin": -_FULL_COLOUR,
        "zmax": _FULL_COLOUR,
        "colorscale": _SCALE,
        "showscale": False,
        "xgap": 2,
        "ygap": 2 * is_numbered,
    }
    rows: dict[tuple[int | None, int | None], int]
    rows = {(rank.cell, rank.rank): row for row, rank in enumerate(ranks)}
    named = {rows[place] for s in analysis.stragglers if (place := (s.cell, s.rank)) in rows}
    shapes = [
        {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": row - 0.5, "y1": row - 0.5}
        | {"line": {"color": charts.MUTED, "width": 1}}
        for row in range(1, len(ranks))
        if ranks[row].shard != ranks[row - 1].shard
    ]
    for straggler in analysis.stragglers:
        if straggler.stage in stages:
            x, y = stages.index(straggler.stage), rows.get((straggler.cell, straggler.rank))
            first, last = (0, len(ranks) - 1) if y is None else (y, y)
            shapes.append(charts.outline((x - 0.5, x + 0.5), (first - 0.5, last + 0.5)))
    every = -(-len(ranks) // _MOST_NUMBERED_ROWS)
    names = {
        row: "▶ " * (row in named) + _name(rank, with_shard=len(shards) > 1)
        for row, rank in enumerate(ranks)
        if row % every == 0 or row in named
    }
    figure = charts.figure(
        [trace],
        60 + min(len(ranks), _MOST_NUMBERED_ROWS) * (28 if len(ranks) <= 16 else 18),
        charts.ticks(dict(enumerate(stages))) | {"side": "top"},
        charts.ticks(names) | {"range": [len(ranks) - 0.5, -0.5]},
        shapes=shapes,
        margin={"l": 10, "r": 16, "t": 52, "b": 6},
    )
    key = [("faster than its peers", "#6f9be0"), ("slower", "#e8626c")]
    return Section("stages", _TITLE, _CAPTION, [Chart(figure)], key, analysis.lines())


def _name(rank: RankTimes, *, with_shard: bool) -> str:
    return f"{rank.shard} · " * with_shard + f"cell {rank.cell} rank {rank.rank}"


def _cell(rank: RankTimes, stage: str, shard: Sequence[RankTimes]) -> tuple[float | None, str, str]:
    if (seconds := rank.seconds.get(stage)) is None:
        return None, "", ""
    number = f"{seconds * 1000:,.{0 if seconds >= 0.1 else 1}f}"
    lines = [_name(rank, with_shard=True), f"{stage}: {number} ms"]
    some = shard[:: len(shard) // _ENOUGH_PEERS + 1]
    peers = [peer.seconds[stage] for peer in some if peer is not rank and stage in peer.seconds]
    if not peers:
        return 0, number, hover(*lines, "no other rank of its shard has this stage")
    usual = statistics.median(peers)
    work = sum(spent for name, spent in rank.seconds.items() if name not in _IDLE)
    excess = round((seconds - usual) / work, 3) if work and stage not in _IDLE else 0
    return excess, number, hover(*lines, f"its peers: {usual * 1000:,.1f} ms")
