"""The subcommands `diff` and `digest`.

They use argparse, which starts quickly and has options that take two values and may be repeated.
"""

import argparse
import gc
import sys
from collections.abc import Sequence
from typing import NoReturn

from unscathed.core.errors import UsageError
from unscathed.core.text import listing
from unscathed.harness import terminal
from unscathed.harness.cli.exits import VERDICT_CODES, WRONG_USAGE, reporting_errors
from unscathed.harness.cli.progress_bar import ProgressBar

PURPOSES = {
    "diff": "Compare two checkpoints, dumps, runs or logs, bit for bit unless rules say otherwise.",
    "digest": "Digest every tensor. Redirected, this writes a manifest for 'diff'.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}. See '{self.prog} --help'.")


def run(command: str, arguments: Sequence[str]) -> NoReturn:
    parser = _Parser(f"unscathed {command}", description=PURPOSES[command], allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print JSON alone")
    parser.add_argument("--step-key", metavar="NAME", help="what a log of metrics calls its step")
    # Readers make millions of objects and almost no cycles, so collecting them is wasted.
    gc.set_threshold(200_000, 20, 20)
    with reporting_errors():
        if command == "diff":
            sys.exit(_diff(_with_diff_arguments(parser).parse_args(arguments)))
        parser.add_argument("path", metavar="PATH", help="a file or a folder")
        sys.exit(_digest(parser.parse_args(arguments)))


def _with_diff_arguments(parser: _Parser) -> _Parser:
    parser.usage = "%(prog)s BASELINE TARGET [OPTION]..."
    parser.epilog = "Exit codes: 0 pass, 1 fail, 2 wrong usage or unreadable input."
    parser.add_argument("baseline", metavar="BASELINE", help="a file, a folder or a manifest")
    parser.add_argument("target", metavar="TARGET", help="the same, in any format")
    for flag, values, purpose in (
        ("--rule", "REGEX PREDICATE", "a tolerance, such as '.*' 'rel_l2 <= 1e-5'"),
        ("--rules", "FILE", "rules, one on each line, that follow any --rule"),
        ("--include", "REGEX", "compare only the names that match whole"),
        ("--exclude", "REGEX", "leave out the names that match whole"),
        ("--rename", "OLD NEW", "replace a prefix, such as module. with ''"),
    ):
        names = tuple(values.split())
        parser.add_argument(
            flag,
            action="append" if len(names) > 1 else "extend",
            nargs=len(names),
            default=[],
            metavar=names,
            help=f"{purpose}; repeatable",
        )
    parser.add_argument("--ignore-dtype", action="store_true", help="compare values across dtypes")
    parser.add_argument(
        "--top", type=int, default=10, metavar="N", help="shown of each part and status; default 10"
    )
    return parser


def _diff(given: argparse.Namespace) -> int:
    from unscathed.comparison.diffing import Options, describe, json_lines, read_rules
    from unscathed.comparison.sides import compare_sides

    if given.top < 0:
        raise UsageError(f"--top is {given.top}. Use 0 or more.")
    rules = [*given.rule, *(rule for path in given.rules for rule in read_rules(path))]
    options = Options(rules, given.include, given.exclude, given.rename, given.ignore_dtype)
    with ProgressBar() as bar:
        report = compare_sides(given.baseline, given.target, options, bar.update, given.step_key)
    terminal.show_lines(json_lines(report) if given.json else [describe(report, given.top)])
    return VERDICT_CODES[report.verdict]


def _digest(given: argparse.Namespace) -> int:
    from unscathed.comparison.sides import digests_of

    as_table = sys.stdout.isatty() and not given.json
    with ProgressBar() as bar:
        found = digests_of(given.path, bar.update, given.step_key, as_table=as_table)
    terminal.show_lines(found.lines)
    for warning in found.warnings:
        terminal.note(f"Warning: {warning}")
    if unread := found.unreadable:
        terminal.note(f"Cannot digest all of {given.path}: {listing(unread, at_most=5)}.")
        return WRONG_USAGE
    return 0
