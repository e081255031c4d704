"""The result of a diff, as an object, as JSON and in words."""

import heapq
import json
import math
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Literal, get_args

from unscathed.comparison.diffing.naming import suggest_rename
from unscathed.comparison.diffing.tensor_diff import Status, TensorDiff
from unscathed.core.text import brief, printable

_NAME_CHARACTERS = 300
_STEP = re.compile(r"[@,]step=([0-9]{1,18})(?=,|$)")


@dataclass(frozen=True, repr=False)
class DiffReport:
    """The result of a diff. It is true if that passed, and prints as `unscathed diff` does."""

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


def json_lines(report: DiffReport) -> Iterator[str]:
    """One JSON document, with a tensor on each line. JSON has no infinity, so that is null."""
    names = [field.name for field in fields(TensorDiff)]
    yield f'{{"format": 1, "verdict": "{report.verdict}", "tensors": ['
    for number, tensor in enumerate(report.tensors, 1):
        row = {name: None if (v := getattr(tensor, name)) == math.inf else v for name in names}
        yield json.dumps(row) + ("," if number < len(report.tensors) else "")
    yield f'], "warnings": {json.dumps(report.warnings)}}}'


def describe(report: DiffReport, shown: int = 10) -> str:
    """The verdict, up to `shown` tensors of each status, and then any warnings."""
    tensors = report.tensors
    counts = Counter(tensor.status for tensor in tensors)
    statuses = [status for status in get_args(Status) if counts[status]]
    summary = ", ".join(f"{counts[status]:,} {_words(status)}" for status in statuses)
    lines = [f"{report.verdict.upper()}  {len(tensors):,} compared: {summary}"]
    lines += [f"  {hint}" for hint in _hints(report.failures)]
    for status in statuses:
        if shown and status != "identical":
            lines += _section([t for t in tensors if t.status == status], shown)
    if report.warnings:
        lines += ["", *(f"Warning: {warning}" for warning in report.warnings)]
    return "\n".join(map(one_line, lines))


def one_line(text: str) -> str:
    """The text with its line breaks spelt out, so that no name can forge a line of the report."""
    return printable(text.replace("\n", "\\n"))


def _words(status: Status) -> str:
    return {"shape_mismatch": "of another shape", "dtype_mismatch": "of another dtype"}.get(
        status, status.replace("_in_", "_in_the_").replace("_", " ")
    )


def _hints(failures: Sequence[TensorDiff]) -> Iterator[str]:
    if steps := [(int(m[1]), t.name) for t in failures if (m := _STEP.search(t.name))]:
        step, name = min(steps, key=lambda found: found[0])
        yield f"The first step to differ is {step}, in {brief(name, _NAME_CHARACTERS)}."
    patterns = Counter(tensor.pattern for tensor in failures if tensor.pattern)
    for pattern, count in patterns.most_common(3):
        if count > 1:
            yield f"{count:,} are alike: {pattern}."
    ours, theirs = (
        [tensor.name for tensor in failures if tensor.status == status]
        for status in ("missing_in_target", "missing_in_baseline")
    )
    if rename := suggest_rename(ours, theirs):
        yield f"The names differ by a prefix. To pair them: --rename {shlex.join(rename)}"
    if any(tensor.status == "dtype_mismatch" and tensor.pattern for tensor in failures):
        yield "To compare values across dtypes: --ignore-dtype"


def _section(tensors: list[TensorDiff], shown: int) -> Iterator[str]:
    # What has no statistics, such as a step, comes first: it is more often the cause.
    errors = [math.inf if tensor.rel_l2 is None else tensor.rel_l2 for tensor in tensors]
    worst = heapq.nlargest(shown, range(len(tensors)), key=errors.__getitem__)
    which = "first" if len(set(errors)) == 1 else "worst"
    left_out = f", the {which} {shown:,} of {len(tensors):,}" if len(tensors) > shown else ""
    yield ""
    yield f"{_words(tensors[0].status).capitalize()}{left_out}:"
    for number in sorted(worst):
        yield from _tensor(tensors[number])


def _tensor(tensor: TensorDiff) -> Iterator[str]:
    values = tensor.baseline and f"baseline {tensor.baseline}, target {tensor.target}"
    single = (tensor.elements or 1) == 1
    name = brief(tensor.name, _NAME_CHARACTERS)
    heading = [name, tensor.pattern, single and values, tensor.detail]
    yield "  " + "  ".join(part for part in heading if part)
    if single or not tensor.mismatched:
        return
    figures = ", ".join(
        f"{name} {getattr(tensor, name):.3g}" for name in ("max_abs", "mean_abs", "rel_l2", "rel")
    )
    yield (
        f"      {tensor.mismatched:,} of {tensor.elements:,} elements: "
        f"{figures}, max_ulp {tensor.max_ulp:,}"
    )
    if values:
        yield f"      worst at {list(tensor.worst_index or ())}: {values}"
