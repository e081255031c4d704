"""`unscathed stragglers`: the analysis of stored or growing timings, and its exports."""

import json
import math
import time
from pathlib import Path
from typing import NoReturn

from unscathed.core.errors import UsageError
from unscathed.harness import terminal
from unscathed.harness.cli.exits import VERDICT_CODES
from unscathed.profiler import Analysis, Monitor
from unscathed.profiler.analysis import analyse_and_export

_RANKS_SHOWN = 16


def analyse_stored(
    folder: Path, trace: Path | None, tensorboard: Path | None, *, as_json: bool
) -> NoReturn:
    analysis = analyse_and_export(folder, trace, tensorboard)
    terminal.show(json.dumps(analysis.as_json(), indent=2) if as_json else _as_text(analysis))
    raise SystemExit(VERDICT_CODES[analysis.verdict])


def follow(folder: Path, every_s: float, tensorboard: Path | None, *, as_json: bool) -> NoReturn:
    """Show each new analysis, until interrupted. With `as_json`, each is one line."""
    if not 0 < every_s < math.inf:
        raise UsageError(f"--follow is {every_s:g}. Use more than 0 seconds.")
    monitor, shown = Monitor(folder, tensorboard=tensorboard), None
    while True:
        if (analysis := monitor.poll()) != shown:
            shown = analysis
            terminal.show(json.dumps(shown.as_json()) if as_json else "\n  ".join(shown.lines()))
        time.sleep(min(every_s, 86400))


def _as_text(analysis: Analysis) -> str:
    named = {(one.cell, one.rank) for one in analysis.stragglers}
    shown = sorted(analysis.ranks, key=lambda r: (r.cell, r.rank) not in named)[:_RANKS_SHOWN]
    stages = list(shown[0].seconds)
    rows = [["ms a step", *(stage.replace("\n", " ") for stage in stages)]]
    for rank in sorted(shown, key=lambda rank: (rank.shard, rank.cell, rank.rank)):
        times = (f"{1000 * rank.seconds[stage]:.1f}" for stage in stages)
        rows.append([f"cell {rank.cell} rank {rank.rank}", *times])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]
    if hidden := len(analysis.ranks) - len(shown):
        table.append(f"and {hidden:,} more, which --json gives")
    return "\n  ".join(analysis.lines()) + "\n\n  " + "\n  ".join(table)
