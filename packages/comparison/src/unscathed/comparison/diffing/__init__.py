"""Comparing two sets of named tensors: pair them, judge each pair, and report."""

from unscathed.comparison.diffing.options import Options
from unscathed.comparison.diffing.report import describe, json_lines
from unscathed.comparison.diffing.rules import Rules, read_rules

__all__ = ["Options", "Rules", "describe", "json_lines", "read_rules"]
