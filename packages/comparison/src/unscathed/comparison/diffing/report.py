"""The result of a diff."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Literal

from unscathed.comparison.diffing import wording
from unscathed.comparison.diffing.tensor_diff import TensorDiff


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
        return describe(self)


def describe(report: DiffReport, shown: int = 10) -> str:
    """The report in words, with up to `shown` tensors of each status."""
    return wording.as_text(report.verdict, report.tensors, report.warnings, shown)


def json_lines(report: DiffReport) -> Iterator[str]:
    """One JSON document, with a tensor on each line. JSON has no infinity, so that is null."""
    names = [field.name for field in fields(TensorDiff)]
    yield f'{{"format": 1, "verdict": "{report.verdict}", "tensors": ['
    for number, tensor in enumerate(report.tensors, 1):
        row = {name: None if (v := getattr(tensor, name)) == math.inf else v for name in names}
        yield json.dumps(row) + ("," if number < len(report.tensors) else "")
    yield f'], "warnings": {json.dumps(report.warnings)}}}'
