"""The functions that tests call."""

import os
import warnings

from unscathed.comparison.diffing.engine import compare_contents
from unscathed.comparison.diffing.options import GivenRules, Options, Pairs, Patterns
from unscathed.comparison.diffing.report import DiffReport
from unscathed.comparison.formats.metrics import read_log
from unscathed.comparison.formats.sources import reading_files
from unscathed.comparison.sides.reading import compare_sides, quietly


def compare_dumps(
    baseline: object,
    target: object,
    *,
    rules: GivenRules = (),
    include: Patterns = (),
    exclude: Patterns = (),
    rename: Pairs = (),
    ignore_dtype: bool = False,
) -> DiffReport:
    """Compare as `unscathed diff` does. A side is a path, or an object such as a state dict.

    `rules` are pairs of a regular expression and a predicate, or the path of a rules file. A
    difference raises nothing: test the report, or call `assert_same`.
    """
    return compare_sides(baseline, target, Options(rules, include, exclude, rename, ignore_dtype))


def compare_metrics(
    baseline: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    step_key: str | None = None,
    rules: GivenRules = (),
    include: Patterns = (),
    exclude: Patterns = (),
    rename: Pairs = (),
) -> DiffReport:
    """Compare two logs in JSON Lines or CSV, pairing their values by step."""
    options = Options(rules, include, exclude, rename)
    with reading_files():
        ours, theirs = (read_log(os.fsdecode(path), step_key) for path in (baseline, target))
        return compare_contents(ours, theirs, options, quietly)


def assert_same(
    baseline: object,
    target: object,
    *,
    rules: GivenRules = (),
    include: Patterns = (),
    exclude: Patterns = (),
    rename: Pairs = (),
    ignore_dtype: bool = False,
) -> DiffReport:
    """As `compare_dumps`, but raises AssertionError with the report unless that passes.

    If it passes, each of the report's warnings, such as what was left out, is a UserWarning.
    """
    __tracebackhide__ = True
    report = compare_sides(baseline, target, Options(rules, include, exclude, rename, ignore_dtype))
    if not report:
        raise AssertionError(str(report))
    for warning in report.warnings:
        warnings.warn(warning, stacklevel=2)
    return report
