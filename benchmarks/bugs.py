"""Search for each seeded bug, and write the table in docs/bugs.md.

python benchmarks/bugs.py [NAME ...]

With names it renews only their rows. Exits with 1 if a bug is missed or takes over two faults.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unscathed.comparison.causes.differences import Tensors
from unscathed.comparison.history.history import Commit
from unscathed.comparison.history.run import read_run
from unscathed.core import diff

PAGE = Path(__file__).resolve().parents[1] / "docs" / "bugs.md"
START, END = "<!-- table: ./nox -s bugs -->\n", "<!-- end of table -->\n"
UNSCATHED = [sys.executable, "-m", "unscathed.harness"]
USUAL_REL, USUAL_METRIC_ERROR = 0.0085, 0.05
COLUMNS = ["Bug", "What goes wrong", "Mode", "Smallest plan", "Caught by", "Usual limits", "Search"]
NOTHING, MISSED = "**nothing**", "**missed**"


def beyond_the_usual_limits(reference: Commit, commit: Commit) -> Iterator[str]:
    tensors = Tensors()
    twins = {report.shard: report for report in reference.reports.values()}
    for report in commit.reports.values():
        twin = twins[report.shard]
        for key, item in report.items.items():
            if item.entry.part in ("weights", "gradients") and item.entry != twin.items[key].entry:
                stats = diff(tensors.of(twin.items[key]), tensors.of(item))
                yield from [] if stats.rel <= USUAL_REL else [item.entry.part]
        for name, values in report.metrics.items():
            for found, expected in zip(values, twin.metrics.get(name, ()), strict=False):
                if not abs(float(found) - float(expected)) <= USUAL_METRIC_ERROR * abs(
                    float(expected)
                ):
                    yield name


def usual_verdict(folder: Path) -> str:
    run = read_run(folder)
    if run.shortfall():
        return "caught: no end"
    pairs = (pair for pair in run.pairs() if not pair[1].rolled_back)
    first = next((what for pair in pairs for what in beyond_the_usual_limits(*pair)), None)
    return f"caught: {first}" if first else MISSED


def spec(fault: dict[str, Any]) -> str:
    """Without the keys that have their default."""
    victim = ["engine"] if fault["engine"] is not None else ["cell"]
    keys = ["step", "point", *victim, *(key for key in ("rank", "attempt") if fault[key])]
    given = {key: fault[key] for key in keys if fault[key] != "before_allreduce"}
    return f"`{fault['kind']}@{','.join(f'{key}={value}' for key, value in given.items())}`"


def search(bug: dict[str, str]) -> list[str]:
    with tempfile.TemporaryDirectory() as out:
        flags = [f"--mode={bug['mode']}", f"--bug={bug['name']}", "--budget=120", f"--out={out}"]
        began = time.perf_counter()
        done = subprocess.run([*UNSCATHED, "explore", *flags, "--json"], capture_output=True)
        seconds, result = time.perf_counter() - began, json.loads(done.stdout)
        usual = usual_verdict(Path(out))
    failed = [check["name"] for check in result["checks"] if check["verdict"] == "fail"]
    checks = ", ".join(f"`{name}`" for name in failed if name != "explored") or NOTHING
    plan = ", ".join(map(spec, result["faults"])) or "no fault"
    cells = [f"`{bug['name']}`", bug["description"], f"`{bug['mode']}`", plan, checks, usual]
    print(row := as_row([*cells, f"{seconds:.0f} s"]), flush=True)
    return cells_of(row)


def as_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def cells_of(row: str) -> list[str]:
    return row[2:-2].split(" | ")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    names = parser.parse_args().names
    bugs = json.loads(subprocess.check_output([*UNSCATHED, "list", "--json"]))["bugs"]
    before, _, rest = PAGE.read_text().partition(START)
    old = {row.split("`")[1]: cells_of(row) for row in rest.splitlines() if row.startswith("| `")}
    kept = {name: cells for name, cells in old.items() if names and name not in names}
    rows = [kept.get(bug["name"]) or search(bug) for bug in bugs]
    found = sum(row[4] != NOTHING and row[3].count("@") <= 2 for row in rows)
    missed = sum(row[5] == MISSED for row in rows)
    text = f"`explore` finds {found} of {len(bugs)} with two faults at most. "
    print(text := f"{text}The usual limits miss {missed}.\n")
    for kind in dict.fromkeys(bug["kind"] for bug in bugs):
        alike = [row for row, bug in zip(rows, bugs, strict=True) if bug["kind"] == kind]
        table = map(as_row, [COLUMNS, ["---"] * len(COLUMNS), *alike])
        text += "\n".join(["", f"## {kind[0].upper()}{kind[1:]}", "", *table, ""])
    PAGE.write_text(f"{before}{START}{text}\n{END}{rest.partition(END)[2]}")
    return 0 if found == len(bugs) else 1


if __name__ == "__main__":
    sys.exit(main())
