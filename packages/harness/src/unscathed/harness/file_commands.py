"""The subcommands `diff` and `digest`."""

import gc
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from unscathed.core.text import brief, listing
from unscathed.harness import terminal
from unscathed.harness.exits import VERDICT_CODES, WRONG_USAGE, reporting_errors
from unscathed.harness.flags import JsonFlag
from unscathed.harness.progress_bar import ProgressBar

if TYPE_CHECKING:
    from unscathed.comparison.formats.contents import Contents

_INPUT = "A file, a folder or a manifest."


class TakesPairs(TyperCommand):
    """Typer has no annotation for an option that takes two values and may be repeated."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for parameter in self.params:
            if parameter.name in ("rule", "rename"):
                parameter.nargs = 2


def _repeatable(metavar: str, purpose: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{purpose} Repeatable.")


def diff(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help=_INPUT)],
    target: Annotated[str, typer.Argument(metavar="TARGET", help="The same, in any format.")],
    rule: Annotated[
        list[str] | None,
        _repeatable("REGEX PREDICATE", "A tolerance, such as '.*' 'rel_l2 <= 1e-5'."),
    ] = None,
    rules: Annotated[
        str | None, typer.Option(metavar="FILE", help="More rules, one on each line.")
    ] = None,
    include: Annotated[
        list[str] | None, _repeatable("REGEX", "Compare only the names that match whole.")
    ] = None,
    exclude: Annotated[
        list[str] | None, _repeatable("REGEX", "Leave out the names that match whole.")
    ] = None,
    rename: Annotated[
        list[str] | None, _repeatable("OLD NEW", "Replace a prefix, such as module. with ''.")
    ] = None,
    ignore_dtype: Annotated[
        bool, typer.Option("--ignore-dtype", help="Compare values whose dtypes differ.")
    ] = False,
    top: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many tensors of each status to show.")
    ] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Compare two checkpoints, dumps, runs or logs, bit for bit unless rules say otherwise."""
    with reporting_errors():
        from unscathed.comparison.diffing.engine import compare_sides
        from unscathed.comparison.diffing.options import Options
        from unscathed.comparison.diffing.report import json_lines
        from unscathed.comparison.diffing.wording import describe
        from unscathed.comparison.rules import read_rules

        given: list[Any] = [*(rule or ()), *(read_rules(rules) if rules is not None else ())]
        renames: list[Any] = rename or []
        options = Options(given, include or (), exclude or (), renames, ignore_dtype)
        _collect_garbage_rarely()
        with ProgressBar() as bar:
            report = compare_sides(baseline, target, options, bar.update)
        terminal.show_lines(json_lines(report) if as_json else [describe(report, top)])
        raise typer.Exit(VERDICT_CODES[report.verdict])


def digest(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file or a folder.")],
    as_json: JsonFlag = False,
) -> None:
    """Digest every tensor. Redirected, this writes a manifest that 'diff' takes as either side."""
    with reporting_errors():
        from unscathed.comparison.diffing.engine import digest_side
        from unscathed.comparison.formats.contents import Unreadable
        from unscathed.comparison.formats.manifest import manifest_lines

        _collect_garbage_rarely()
        with ProgressBar() as bar:
            contents = digest_side(path, bar.update)
        as_table = sys.stdout.isatty() and not as_json
        terminal.show_lines(_table(contents) if as_table else manifest_lines(contents))
        for warning in contents.warnings:
            terminal.note(f"Warning: {warning}")
        entries = contents.entries
        if unread := [
            f"{e.name} ({e.item.reason})" for e in entries if isinstance(e.item, Unreadable)
        ]:
            terminal.note(f"Cannot digest all of {path}: {listing(unread, at_most=5)}.")
            raise typer.Exit(WRONG_USAGE)


def _table(contents: "Contents") -> Iterator[str]:
    from unscathed.comparison.formats.contents import Digested, Value, label, type_text

    for name, item, tags, _ in (*contents.entries, *contents.other_files):
        if isinstance(item, Digested | Value):
            about = brief(item.text) if isinstance(item, Value) else type_text(item)
            yield f"{item.digest}  {label(name, tags)}  {about}".replace("\n", "\\n")


def _collect_garbage_rarely() -> None:
    """Readers make millions of objects and almost no cycles, so collecting them is wasted."""
    gc.set_threshold(200_000, 20, 20)
