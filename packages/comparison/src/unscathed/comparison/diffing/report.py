"""The result of a diff, as an object, as JSON and in words."""

import heapq
import json
import math
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal, get_args

from unscathed.comparison.diffing.diagnosis import (
    NAME_CHARACTERS,
    Checkpoints,
    by_part,
    describe_parts,
    describe_runs,
    first_to_differ,
    is_differing_counter,
)
from unscathed.comparison.diffing.naming import suggest_rename
from unscathed.comparison.diffing.tensor_diff import Status, TensorDiff
from unscathed.core.text import brief, printable, template

# With no part but these, nothing shows that the files hold the state of a training job.
_OF_ANY_FILE = {"progress", "other values", "other tensors", "files"}
_STEP = re.compile(r"[@,]step=([0-9]{1,18})(?=,|$)")


@dataclass(frozen=True, repr=False)
class DiffReport:
    """The result of a diff. It is true if that passed, and prints as `unscathed diff` does."""

    tensors: tuple[TensorDiff, ...]
    warnings: tuple[str, ...] = ()
    checkpoints: Checkpoints = field(default_factory=Checkpoints)

    @property
    def verdict(self) -> Literal["pass", "fail"]:
        return "pass" if self else "fail"

    @property
    def failures(self) -> tuple[TensorDiff, ...]:
        return tuple(tensor for tensor in self.tensors if not tensor.passed)

    @property
    def first_differing_checkpoint(self) -> str | None:
        """Between two folders of numbered checkpoints, the one at which the runs part."""
        return first_to_differ(self.failures, self.checkpoints)

    def __bool__(self) -> bool:
        return bool(self.tensors) and all(tensor.passed for tensor in self.tensors)

    def __repr__(self) -> str:
        return describe(self)


def json_lines(report: DiffReport) -> Iterator[str]:
    """One JSON document, with a tensor on each line. JSON has no infinity, so that is null."""
    names = [column.name for column in fields(TensorDiff)]
    yield f'{{"format": 1, "verdict": "{report.verdict}", "tensors": ['
    for number, tensor in enumerate(report.tensors, 1):
        row = {name: None if (v := getattr(tensor, name)) == math.inf else v for name in names}
        yield json.dumps(row) + ("," if number < len(report.tensors) else "")
    first = json.dumps(report.first_differing_checkpoint)
    yield f'], "warnings": {json.dumps(report.warnings)}, "first_differing_checkpoint": {first}}}'


def describe(report: DiffReport, shown: int = 10) -> str:
    """The verdict, a diagnosis, up to `shown` tensors of each part and status, and any warnings."""
    tensors, failures = report.tensors, report.failures
    counts = Counter(tensor.status for tensor in tensors)
    statuses = [status for status in get_args(Status) if counts[status]]
    summary = ", ".join(f"{counts[status]:,} {_words(status)}" for status in statuses)
    lines = [f"{report.verdict.upper()}  {len(tensors):,} compared: {summary}"]
    if failures:
        lines += [f"  {line}" for line in describe_runs(failures, report.checkpoints)]
    if first := report.first_differing_checkpoint:
        # What differs later follows from this.
        inside = [tensor for tensor in tensors if tensor.checkpoint == first]
        lines += ["", f"At {first}:", *_findings(inside, shown)]
        outside = [tensor for tensor in tensors if tensor.checkpoint is None]
        if not all(tensor.passed for tensor in outside):
            lines += ["", "Outside the numbered checkpoints:", *_findings(outside, shown)]
    else:
        lines += _findings(tensors, shown)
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
        yield f"The first step to differ is {step}, in {brief(name, NAME_CHARACTERS)}."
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


def _findings(tensors: Sequence[TensorDiff], shown: int) -> Iterator[str]:
    failures, parts = [tensor for tensor in tensors if not tensor.passed], by_part(tensors)
    has_parts = len(parts) > 1 and not parts.keys() <= _OF_ANY_FILE
    if failures and has_parts:
        yield from (f"  {line}" for line in describe_parts(parts))
    yield from (f"  {hint}" for hint in _hints(failures))
    groups = {f"{part.capitalize()}, ": held for part, held in parts.items()}
    for prefix, held in groups.items() if has_parts else [("", tensors)]:
        for status in get_args(Status):
            if (
                shown
                and status != "identical"
                and (some := [t for t in held if t.status == status])
            ):
                yield from _section((prefix + _words(status)).capitalize(), some, shown)


def _section(title: str, tensors: list[TensorDiff], shown: int) -> Iterator[str]:
    """Counters come first, since the tensors follow from them. Alike ones share a line."""
    counters: defaultdict[tuple[str | None, ...], list[TensorDiff]] = defaultdict(list)
    others = []
    for tensor in tensors:
        if is_differing_counter(tensor):
            counters[template(tensor.name), tensor.baseline, tensor.target].append(tensor)
        else:
            others.append(tensor)
    leading = list(counters.values())[:shown]
    # What has no statistics, such as a setting, is more often the cause.
    errors = [math.inf if tensor.rel_l2 is None else tensor.rel_l2 for tensor in others]
    worst = heapq.nlargest(shown - len(leading), range(len(others)), key=errors.__getitem__)
    listed = sum(map(len, leading)) + len(worst)
    which = "worst" if len(set(errors)) > 1 else "first"
    left_out = f", the {which} {listed:,} of {len(tensors):,}" if listed < len(tensors) else ""
    yield ""
    yield f"{title}{left_out}:"
    for counter, *alike in leading:
        (line,) = _tensor(replace(counter, parameter=None) if alike else counter)
        yield line + (f"; {len(alike):,} more like it" if alike else "")
    for number in sorted(worst):
        yield from _tensor(others[number])


def _tensor(tensor: TensorDiff) -> Iterator[str]:
    values = tensor.baseline and f"baseline {tensor.baseline}, target {tensor.target}"
    single = (tensor.elements or 1) == 1
    name = brief(tensor.name, NAME_CHARACTERS)
    parameter = tensor.parameter and f"of {brief(tensor.parameter, NAME_CHARACTERS)}"
    heading = [name, parameter, tensor.pattern, single and values, tensor.detail]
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
