"""What digest and diff must return, worked out without the C++ code.

The digest is the one printed in docs/core.md. The statistics use exact rational arithmetic, on
values decoded by NumPy and ml_dtypes.
"""

import functools
import math
import re
from decimal import Decimal, localcontext
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np

from unscathed.core.dtypes import DTYPES

CORE_DOC = Path(__file__).parents[2] / "docs/core.md"
COMPLEX_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


def documented_digest_source():
    blocks = re.findall(r"```python\n(.*?)```", CORE_DOC.read_text(encoding="utf-8"), re.DOTALL)
    (source,) = (block for block in blocks if "def reference_digest" in block)
    return source


@functools.cache
def _documented_digest():
    names = {}
    exec(documented_digest_source(), names)
    return names["reference_digest"]


def reference_digest(dtype, shape, data):
    return _documented_digest()(dtype, shape, data)


def part_dtype(dtype):
    """The NumPy dtype of one number of an element. A bool counts as its byte."""
    name = "uint8" if dtype == "bool" else COMPLEX_PARTS.get(dtype, dtype)
    return np.dtype(getattr(ml_dtypes, name, name))


def is_integer(dtype):
    return "int" in dtype or dtype == "bool"


def decode(dtype, data):
    """Return a list with the parts of each element, as Python ints or floats."""
    numbers = np.frombuffer(data, part_dtype(dtype))
    if not is_integer(dtype):
        with np.errstate(invalid="ignore"):
            numbers = numbers.astype(np.float64)
    return numbers.reshape(-1, DTYPES[dtype].itemsize // part_dtype(dtype).itemsize).tolist()


def _bits(dtype, data):
    return decode(f"uint{8 * part_dtype(dtype).itemsize}", data)


def _ranks(dtype, data):
    """Each number's place in the sorted list of its type's values, up to a constant."""
    if is_integer(dtype):
        return [value for (value,) in decode(dtype, data)]
    sign = 0x100 if dtype == "float8_e8m0fnu" else 1 << (8 * part_dtype(dtype).itemsize - 1)
    return [sign - bits if bits >= sign else bits for (bits,) in _bits(dtype, data)]


def _root(square):
    with localcontext() as context:
        context.prec = 40
        return Fraction((Decimal(square.numerator) / square.denominator).sqrt())


def _squared_norm(parts):
    return sum(Fraction(part) ** 2 for part in parts)


def _norm(parts):
    return abs(Fraction(parts[0])) if len(parts) == 1 else _root(_squared_norm(parts))


def _to_float(number):
    """The nearest float, except that a positive number never becomes zero."""
    try:
        return max(float(number), math.ulp(0.0)) if number else 0.0
    except OverflowError:
        return math.inf


def exact_diff(dtype, baseline, target):
    """Return the fields of DiffStats for two byte strings, and each differing element's distance.

    The caller judges `worst_index` and `outside_tolerance` from the distances, since rounding may
    settle a near tie either way.
    """
    size = DTYPES[dtype].itemsize
    xs, ys = decode(dtype, baseline), decode(dtype, target)
    x_finite, y_finite = ([all(map(math.isfinite, parts)) for parts in side] for side in (xs, ys))
    differing = [
        i
        for i in range(len(xs))
        if baseline[i * size : (i + 1) * size] != target[i * size : (i + 1) * size]
    ]
    differences = {
        i: [Fraction(x) - Fraction(y) for x, y in zip(xs[i], ys[i], strict=True)]
        for i in differing
        if x_finite[i] and y_finite[i]
    }
    distances = {i: _norm(differences[i]) if i in differences else math.inf for i in differing}
    stats = {
        "elements": len(xs),
        "mismatched": len(differing),
        "nonfinite_mismatched": len(differing) - len(differences),
        "nonfinite_baseline": x_finite.count(False),
        "nonfinite_target": y_finite.count(False),
    }
    if stats["nonfinite_mismatched"] or not any(distances.values()):
        size_of_difference = math.inf if stats["nonfinite_mismatched"] else 0
        names = ("max_abs", "mean_abs", "rel", "rel_l2", "max_ulp")
        return stats | dict.fromkeys(names, size_of_difference), distances

    error = sum(map(_squared_norm, differences.values()))
    x_squares, y_squares = (
        sum(_squared_norm(parts) for parts, finite in zip(side, x_finite, strict=True) if finite)
        for side in (xs, ys)
    )
    ranks = zip(_ranks(dtype, baseline), _ranks(dtype, target), strict=True)
    return stats | {
        "max_abs": _to_float(max(distances.values())),
        "mean_abs": _to_float(sum(distances.values()) / len(xs)),
        "rel": _to_float(error / (x_squares + y_squares)),
        "rel_l2": _to_float(_root(error / x_squares)) if x_squares else math.inf,
        "max_ulp": max(abs(x - y) for x, y in ranks),
    }, distances


def exact_limit(parts, rtol, atol):
    """The largest distance that is within tolerance of a finite baseline element."""
    return Fraction(atol) + Fraction(rtol) * _norm(parts)
