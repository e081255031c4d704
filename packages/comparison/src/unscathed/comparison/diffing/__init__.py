"""Comparing two sets of named tensors: pair them, judge each pair, and report."""

from unscathed.comparison.diffing.engine import compare_sides, digest_side
from unscathed.comparison.diffing.options import Options
from unscathed.comparison.diffing.report import json_lines
from unscathed.comparison.diffing.rules import Rules, read_rules
from unscathed.comparison.diffing.wording import describe

__all__ = [
    "Options",
    "Rules",
    "compare_sides",
    "describe",
    "digest_side",
    "json_lines",
    "read_rules",
]
