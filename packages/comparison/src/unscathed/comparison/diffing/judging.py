"""The status of one pair."""

import contextlib
import dataclasses
import itertools
import math
import struct
from collections.abc import Callable
from typing import Any

from unscathed.comparison.diffing.counts import is_exempt_from_rule, is_integer, last_part
from unscathed.comparison.diffing.pairing import Pair
from unscathed.comparison.diffing.patterns import digest_of_zeros, find_pattern, is_transposed
from unscathed.comparison.diffing.predicates import STATISTICS
from unscathed.comparison.diffing.rules import Rule
from unscathed.comparison.diffing.tensor_diff import Status, TensorDiff
from unscathed.comparison.formats import concealing
from unscathed.comparison.formats.contents import AnyTensor, Item, Unreadable, Value, type_text
from unscathed.comparison.formats.tensor import Tensor
from unscathed.core import DiffStats, TensorView, diff
from unscathed.core.dtypes import DTYPES
from unscathed.core.secrets import MASK
from unscathed.core.text import brief

_DIGITS = {"float32": 9, "float16": 5, "bfloat16": 4}
_PARSERS: dict[str, Callable[[str], complex]] = {
    "bool": "True".__eq__,
    "int": int,
    "float": float,
    "complex": complex,
}
_ZEROS_BETWEEN_MANIFESTS = 1 << 20
_NO_DIFFERENCE: dict[str, Any] = {
    **dict.fromkeys(("mismatched", "max_ulp"), 0),
    **dict.fromkeys(("max_abs", "mean_abs", "rel", "rel_l2"), 0.0),
}


def judge(pair: Pair, rule: Rule | None, ignore_dtype: bool) -> TensorDiff:
    if rule is None or not is_exempt_from_rule(pair, rule):
        return _judge(pair, rule, ignore_dtype)
    found = _judge(pair, None, ignore_dtype)
    if found.status != "different" or found.mismatched is None:
        return found
    hint = f"; a rule loosens whole numbers only if it spells out '{last_part(pair.name)}'"
    return dataclasses.replace(found, detail=f"{found.detail}{hint}")


def _judge(pair: Pair, rule: Rule | None, ignore_dtype: bool) -> TensorDiff:
    name, x, y = pair.label, pair.baseline, pair.target
    for side, item in (("baseline", x), ("target", y)):
        if isinstance(item, Unreadable):
            where = "on both sides" if x == y else f"in the {side}"
            return TensorDiff(name, "unreadable", detail=f"{where}: {item.reason}")
    if pair.role == "foreign":
        return _foreign(name, x, y)
    assert not isinstance(x, Unreadable)
    assert not isinstance(y, Unreadable)
    if x is None or y is None:
        status: Status = "missing_in_baseline" if x is None else "missing_in_target"
        return TensorDiff(name, status, detail=_summary(x or y, name))
    if isinstance(x, Value) and isinstance(y, Value):
        return _values(name, x, y, rule)
    if any(isinstance(item, Tensor) and item.exact for item in (x, y)):
        rule = None
    for side, item in (("baseline", x), ("target", y)):
        if isinstance(item, Tensor) and (found := judge_replicas(name, item, rule, side)):
            return found
    if isinstance(x, Value) or isinstance(y, Value):
        return _number_and_tensor(name, x, y, rule, ignore_dtype)
    if x.shape != y.shape:
        turned = isinstance(x, Tensor) and isinstance(y, Tensor) and is_transposed(x, y)
        pattern = "transposed" if turned else None
        return TensorDiff(name, "shape_mismatch", pattern=pattern, detail=_both(x, y))
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return _tensors(name, x, y, rule, ignore_dtype)
    return _digests(name, x, y, rule)


def judge_replicas(name: str, tensor: Tensor, rule: Rule | None, side: str) -> TensorDiff | None:
    """A failure if copies that one side should have equal are not."""
    for kept, other, where in tensor.replicas:
        cause = f"replicas disagree in the {side}: {where}"
        if (kept.dtype, kept.shape) != (other.dtype, other.shape):
            both = f"{type_text(kept)} and {type_text(other)}"
            return TensorDiff(name, "different", detail=f"{cause} are {both}")
        a, b = kept.view(), other.view()
        if not (stats := diff(a, b)).identical and not (rule and rule.allows(a, b, stats)):
            at = stats.worst_index or ()
            values = f"{_element(a, at)} and {_element(b, at)} at {list(at)}"
            return TensorDiff(
                name, "different", **_statistics(stats), detail=f"{cause} have {values}"
            )
    return None


def _tensors(name: str, x: Tensor, y: Tensor, rule: Rule | None, ignore_dtype: bool) -> TensorDiff:
    if (dtype := _common_dtype(x.dtype, y.dtype)) is None:
        return TensorDiff(name, "dtype_mismatch", detail=_both(x, y))
    a, b = x.view(dtype), y.view(dtype)
    stats = diff(a, b)
    alike = x.dtype == y.dtype
    if alike and stats.identical:
        return TensorDiff(name, "identical", **_statistics(stats))
    pattern = "equal values" if stats.identical else find_pattern(x, y, a, b, stats)
    if not (alike or ignore_dtype):
        return TensorDiff(name, "dtype_mismatch", pattern=pattern, detail=_both(x, y))
    allowed = rule.allows(a, b, stats) if rule else stats.identical
    at = stats.worst_index
    return TensorDiff(
        name,
        "within_tolerance" if allowed else "different",
        **_statistics(stats),
        worst_index=at,
        baseline=None if at is None else _element(a, at),
        target=None if at is None else _element(b, at),
        pattern=pattern,
        detail=(type_text(x) if alike else _both(x, y)) + _broken(None if allowed else rule),
    )


def _digests(name: str, x: AnyTensor, y: AnyTensor, rule: Rule | None) -> TensorDiff:
    if x.dtype != y.dtype:
        return TensorDiff(name, "dtype_mismatch", detail=_both(x, y))
    digests = {"baseline": x.digest, "target": y.digest}
    if digests["baseline"] == digests["target"]:
        return TensorDiff(name, "identical", **_NO_DIFFERENCE)
    # Between two manifests, no data bounds the work that a shape can ask for.
    cheap = Tensor in (type(x), type(y)) or math.prod(x.shape) <= _ZEROS_BETWEEN_MANIFESTS
    of_zeros = digest_of_zeros(x.dtype, x.shape) if cheap else None
    zeros = [side for side, found in digests.items() if found == of_zeros]
    unjudged = ", and a rule needs the values" if rule else ""
    return TensorDiff(
        name,
        "different",
        pattern=f"all zeros in the {zeros[0]}" if zeros else None,
        detail=f"{type_text(x)}; the digests differ{unjudged}",
    )


def _number_and_tensor(
    name: str, x: Item, y: Item, rule: Rule | None, ignore_dtype: bool
) -> TensorDiff:
    mismatch = TensorDiff(name, "dtype_mismatch", detail=_both(x, y, name))
    a, b = _number(x), _number(y)
    if a is None or b is None:
        return mismatch
    # Python compares an integer with a float exactly.
    same = repr(a) == repr(b) if type(a) is type(b) else a == b
    if not ignore_dtype:
        return dataclasses.replace(mismatch, pattern="equal values" if same else None)
    if not same:
        return _values(name, Value.of(a), Value.of(b), rule)
    return dataclasses.replace(
        mismatch, status="within_tolerance", pattern="equal values", **_NO_DIFFERENCE
    )


def _number(item: Item) -> complex | None:
    """The number in a plain value, or in a tensor with no axes."""
    if isinstance(item, Tensor) and not item.shape:
        return item.view().item(())
    if isinstance(item, Value) and item.kind in _PARSERS and not item.known_digest:
        with contextlib.suppress(ValueError):
            return _PARSERS[item.kind](item.text)
    return None


def _values(name: str, x: Value, y: Value, rule: Rule | None) -> TensorDiff:
    digested = x.known_digest or y.known_digest
    if x.kind == y.kind and (x.digest == y.digest if digested else x.text == y.text):
        same_nan = x.kind == "float" and x.text in ("nan", "inf", "-inf")
        return TensorDiff(name, "identical", **_NO_DIFFERENCE, nonfinite_on_both=int(same_nan))
    if x.kind == y.kind == "text":
        return _texts(name, x, y)
    # A rule loosens floats alone. A step or a count that is nearly right is wrong.
    a, b = _floats(x), _floats(y)
    if a is None or b is None or a.shape != b.shape or (stats := diff(a, b)).identical:
        old, new = _around_first_difference(concealing.shown(name, x), concealing.shown(name, y))
        if old == new and x.kind != y.kind:
            old, new = f"{old} ({x.kind})", f"{new} ({y.kind})"
        detail = "masked, as it may be a secret" if old == new and MASK in old else None
        return TensorDiff(name, "different", baseline=old, target=new, detail=detail)
    allowed, at = rule is not None and rule.allows(a, b, stats), stats.worst_index or ()
    status: Status = "within_tolerance" if allowed else "different"
    # The statistics would give it away too.
    if concealing.is_under_a_secret_name(name) and (
        concealing.may_be_pin(x) or concealing.may_be_pin(y)
    ):
        return TensorDiff(name, status, baseline=MASK, target=MASK)
    return TensorDiff(
        name,
        status,
        **_statistics(stats),
        worst_index=at,
        baseline=_element(a, at),
        target=_element(b, at),
        detail="float" + _broken(None if allowed else rule),
    )


def _texts(name: str, x: Value, y: Value) -> TensorDiff:
    """Shows the first line on which two text files differ."""
    if x.known_digest or y.known_digest:
        return TensorDiff(name, "different", detail="compared as text; the digests differ")
    texts = x.text.split("\n"), y.text.split("\n")
    at = next(n for n, (a, b) in enumerate(itertools.zip_longest(*texts)) if a != b)
    old, new = _around_first_difference(
        *(
            repr(concealing.shown_line(name, lines, at)) if at < len(lines) else "its end"
            for lines in texts
        )
    )
    detail = f"compared as text, at line {at + 1:,}"
    return TensorDiff(name, "different", baseline=old, target=new, detail=detail)


def _foreign(name: str, x: Item | None, y: Item | None) -> TensorDiff:
    if x is None or y is None:
        cause = f"only the {'target' if x is None else 'baseline'} has it"
    elif isinstance(x, AnyTensor) and isinstance(y, AnyTensor) and x.digest == y.digest:
        return TensorDiff(name, "identical", **_NO_DIFFERENCE)
    else:
        cause = "its bytes differ"
    return TensorDiff(name, "unreadable", detail=f"a file in an unknown format, and {cause}")


def _statistics(stats: DiffStats) -> dict[str, Any]:
    figures = {name: getattr(stats, name) for name in (*STATISTICS, "elements")}
    nonfinite_on_both = 0 if stats.nonfinite_mismatched else stats.nonfinite_baseline
    return {**figures, "nonfinite_on_both": nonfinite_on_both}


def _common_dtype(first: str, second: str) -> str | None:
    """A dtype that holds every value of both, if there is one."""
    if first == second:
        return first
    sizes = {name: DTYPES[name].itemsize for name in (first, second)}
    integers = [name for name in sizes if is_integer(name)]
    if "complex" in first or "complex" in second:
        return "complex128" if "complex" in first and "complex" in second else None
    if len(integers) == 2:
        return None if "uint64" in integers else "int64"
    if integers:
        return "float64" if sizes[integers[0]] < 8 else None
    return "float64" if "float64" in sizes else "float32"


def _floats(value: Value) -> TensorView | None:
    if not (numbers := value.floats()):
        return None
    shape = [len(numbers)] if value.kind == "floats" else []
    return TensorView(struct.pack(f"<{len(numbers)}d", *numbers), "float64", shape)


def _around_first_difference(x: str, y: str) -> tuple[str, str]:
    same = next((n for n, (a, b) in enumerate(zip(x, y, strict=False)) if a != b), None)
    start = max(0, (min(len(x), len(y)) if same is None else same) - 20)
    start = start if max(len(x), len(y)) > 60 and start > 10 else 0
    old, new = (("..." if start else "") + brief(text[start:]) for text in (x, y))
    return old, new


def _element(view: TensorView, at: tuple[int, ...]) -> str:
    number, dtype = view.item(at), view.dtype
    # Enough digits to tell neighbours apart, and no more.
    return repr(float(f"{number:.{_DIGITS[dtype]}g}") if dtype in _DIGITS else number)


def _summary(item: Item | None, name: str) -> str:
    if isinstance(item, AnyTensor):
        return type_text(item)
    return brief(concealing.shown(name, item)) if isinstance(item, Value) else "nothing"


def _both(x: Item, y: Item, name: str = "") -> str:
    return f"{_summary(x, name)} in the baseline, {_summary(y, name)} in the target"


def _broken(rule: Rule | None) -> str:
    return f"; breaks the rule '{rule.text}'" if rule else ""
