"""`unscathed run --dry-run`: where each process would run. It starts and asks nothing."""

import json
from typing import Any

from unscathed.core.errors import UsageError
from unscathed.core.text import plural
from unscathed.harness import terminal
from unscathed.harness.scenarios.reference import Options, planned_mode
from unscathed.modes.placement import Placement

_MOST_RANKS = 1 << 16


def show_placement(options: Options, *, as_json: bool) -> None:
    mode = planned_mode(options)
    if mode.world_size > _MOST_RANKS:
        raise UsageError(f"Mode '{mode.name}' has over {_MOST_RANKS:,} ranks.")
    placement = Placement(mode, mode.nodes or (2 if options.backend == "ray" else 1))
    gpus = placement.ranks_per_node + -(-mode.engines // placement.nodes)
    ranks: list[dict[str, Any]] = [
        {
            "node": placement.node_of(cell),
            "gpu": placement.gpu_of(cell, rank, gpus),
            "cell": cell,
            "rank": rank,
            "world_rank": mode.world_rank(cell, rank),
            "shard": str(mode.shard(rank)),
        }
        for cell in range(mode.cells)
        for rank in range(mode.ranks_per_cell)
    ]
    engines: list[dict[str, Any]] = [
        {"node": placement.node_of_engine(e), "gpu": placement.gpu_of_engine(e, gpus), "engine": e}
        for e in range(mode.engines)
    ]
    if as_json:
        facts = {"format": 1, "mode": mode.name, "nodes": placement.nodes, "gpus_per_node": gpus}
        terminal.show(json.dumps({**facts, "ranks": ranks, "engines": engines}, indent=2))
        return
    lines = [
        f"{mode.name}: {plural(mode.cells, 'cell')} of {plural(mode.ranks_per_cell, 'rank')}, "
        f"on {plural(placement.nodes, 'node')} with up to {plural(gpus, 'GPU')} each",
        "  node  gpu  process",
    ]
    for process in sorted([*ranks, *engines], key=lambda process: process["node"]):
        what = "cell {cell} rank {rank}  {shard}" if "cell" in process else "engine {engine}"
        lines.append(f"  {{node:>4}}  {{gpu:>3}}  {what}".format_map(process))
    if spare := placement.nodes - len({process["node"] for process in [*ranks, *engines]}):
        lines.append(f"  {plural(spare, 'node')} spare, for cells that lose theirs")
    lines.append("  With fewer nodes or GPUs, they are shared in turn. A CPU run needs no GPU.")
    terminal.show_lines(lines)
