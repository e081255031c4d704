"""Check each framework's example, and write the table in docs/scoreboard.md.

python benchmarks/scoreboard.py [--plans N] [--stored] [NAME ...]

With names it renews only their rows. Exits with 1 if a failure is not one that the page explains.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.frameworks import EXAMPLES, Example  # noqa: E402
from support.isolation import ISOLATED  # noqa: E402
from unscathed.comparison.verdicts import holds_check, read_check  # noqa: E402
from unscathed.comparison.verdicts.stored_check import Tried  # noqa: E402
from unscathed.core.faults.kinds import DEFAULT_KINDS  # noqa: E402

PAGE, EVIDENCE = ROOT / "docs/scoreboard.md", ROOT / "runs/scoreboard"
START, END = "<!-- table: ./nox -s scoreboard -->\n", "<!-- end of table -->\n"
UNEXPLAINED = "**fail, unexplained**"
# The section of the page that explains a failure, by a pattern for "example: plan: message".
EXPLAINED = {
    r"^trust-newest: .*the resume crashed": "transformers-resumes-from-an-unfinished-folder",
    r"^mid-epoch: .*inputs": "lightning-repeats-batches-in-mid-epoch",
    r"^megatron.*latest_checkpointed.*ended early": "megatron-overwrites-its-tracker",
    r"^megatron-sharded: .*AssertionError": "megatrons-distributed-optimizer-does-not-load",
}


def check(example: Example, folder: Path, plans: int | None) -> None:
    if holds_check(folder):
        shutil.rmtree(folder)
    command = [sys.executable, "-m", "unscathed.harness", "check", f"--out={folder}"]
    command += [f"--plans={plans}"] if plans else []
    env = os.environ | example.env
    subprocess.run([*ISOLATED, *command, *example.arguments], cwd=example.folder, env=env)


def row(name: str) -> str:
    stored = read_check(EVIDENCE / name)
    planned = [plan for plan in stored.search.plans if plan.is_counted]
    tried = [one for one in stored.tried if one.plan.is_counted]
    by_kind = defaultdict[str, list[Tried]](list)
    for one in tried:
        by_kind[one.plan.faults[-1].kind].append(one)
    plans = f"{len(tried)} of {len(planned)}" if planned else "inconclusive"
    cells = [cell(name, by_kind[kind]) for kind in DEFAULT_KINDS]
    return table_row([EXAMPLES[name].title, plans, *cells])


def cell(name: str, tried: list[Tried]) -> str:
    if failures := {failure(name, one) for one in tried if one.outcome == "fail"}:
        return ", ".join(sorted(failures))
    outcomes = {one.outcome for one in tried}
    return "?" if "inconclusive" in outcomes else "pass" * ("pass" in outcomes)


def failure(name: str, one: Tried) -> str:
    assert one.judgement.problem
    text = f"{name}: {one.plan}: {one.judgement.problem.message}"
    sections = (section for pattern, section in EXPLAINED.items() if re.search(pattern, text))
    return next((f"[**fail**](#{section})" for section in sections), UNEXPLAINED)


def table_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def write_row(new_row: str) -> None:
    before, rest = PAGE.read_text().split(START)
    table, after = rest.split(END)
    rows = {line.split(" | ")[0][2:]: line for line in [*table.splitlines(True), new_row]}
    columns = ["Job", "Plans", *(f"`{kind}`" for kind in DEFAULT_KINDS)]
    lines = [table_row(columns), "|---" * len(columns) + "|\n"]
    lines += [rows[example.title] for example in EXAMPLES.values() if example.title in rows]
    PAGE.write_text("".join([before, START, *lines, END, after]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(EXAMPLES))
    parser.add_argument("--plans", type=int, help="try only so many of each")
    parser.add_argument("--stored", action="store_true", help="judge the last evidence again")
    args = parser.parse_args()
    if unknown := set(args.names) - EXAMPLES.keys():
        parser.error(f"there is no example {min(unknown)}. Choose from {', '.join(EXAMPLES)}")
    for name in args.names or EXAMPLES:
        if not args.stored:
            check(EXAMPLES[name], EVIDENCE / name, args.plans)
        write_row(row(name))
    return UNEXPLAINED in PAGE.read_text()


if __name__ == "__main__":
    sys.exit(main())
