"""The result of a diff."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Literal

Status = Literal[
    "unreadable",
    "different",
    "shape_mismatch",
    "dtype_mismatch",
    "missing_in_target",
    "missing_in_baseline",
    "within_tolerance",
    "identical",
]


@dataclass(frozen=True, slots=True)
class TensorDiff:
    """How one tensor or value compares. A statistic that does not apply is None."""

    name: str
    status: Status
    mismatched: int | None = None
    max_abs: float | None = None
    mean_abs: float | None = None
    rel: float | None = None
    rel_l2: float | None = None
    max_ulp: int | float | None = None
    elements: int | None = None
    nonfinite_on_both: int = 0
    """NaNs and infinities that the two sides have alike."""
    worst_index: tuple[int, ...] | None = None
    baseline: str | None = None
    """The baseline's worst element, or its plain value, as text."""
    target: str | None = None
    pattern: str | None = None
    detail: str | None = None

    @property
    def passed(self) -> bool:
        return self.status in ("identical", "within_tolerance")


@dataclass(frozen=True, repr=False)
class DiffReport:
    """True if it passed. Its text is what `unscathed diff` prints."""

    tensors: tuple[TensorDiff, ...]
    warnings: tuple[str, ...] = ()

    @property
    def verdict(self) -> Literal["pass", "fail"]:
        return "pass" if self else "fail"

    @property
    def failures(self) -> tuple[TensorDiff, ...]:
        return tuple(tensor for tensor in self.tensors if not tensor.passed)

    def __bool__(self) -> bool:
        return bool(self.tensors) and all(tensor.passed for tensor in self.tensors)

    def __repr__(self) -> str:
        from unscathed.comparison.diffing.wording import describe

        return describe(self)


def json_lines(report: DiffReport) -> Iterator[str]:
    """One JSON document, with a tensor on each line. JSON has no infinity, so that is null."""
    names = [field.name for field in fields(TensorDiff)]
    yield f'{{"format": 1, "verdict": "{report.verdict}", "tensors": ['
    for number, tensor in enumerate(report.tensors, 1):
        row = {name: None if (v := getattr(tensor, name)) == math.inf else v for name in names}
        yield json.dumps(row) + ("," if number < len(report.tensors) else "")
    yield f'], "warnings": {json.dumps(report.warnings)}}}'
