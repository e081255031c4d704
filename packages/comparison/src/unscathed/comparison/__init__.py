"""Comparing tensor files and logs, and judging stored runs. Nothing here imports torch."""

from typing import TYPE_CHECKING

from unscathed.core.lazy import load_on_use

__all__ = ["DiffReport", "TensorDiff", "assert_same", "compare_dumps", "compare_metrics", "verify"]

if TYPE_CHECKING:
    from unscathed.comparison.diffing.report import DiffReport
    from unscathed.comparison.diffing.tensor_diff import TensorDiff
    from unscathed.comparison.sides.api import assert_same, compare_dumps, compare_metrics
    from unscathed.comparison.verdicts.verifying import verify
else:
    __getattr__, __dir__ = load_on_use(
        globals(),
        {
            "sides.api": ["assert_same", "compare_dumps", "compare_metrics"],
            "diffing.report": ["DiffReport", "TensorDiff"],
            "verdicts.verifying": ["verify"],
        },
    )
