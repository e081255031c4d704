"""Naming the way in which two tensors differ.

Each test starts from the statistics and the worst element, so a tensor that shows no pattern costs
no second pass.
"""

import cmath
import contextlib
import functools
import math

from unscathed.comparison.formats.tensor import Shape, Tensor
from unscathed.core import DiffStats, TensorView, diff, digest
from unscathed.core.dtypes import DTYPES
from unscathed.core.errors import UsageError
from unscathed.core.memory import element_bytes

# Digesting more zeros than this would take minutes.
_ZEROS_LIMIT = 1 << 33
# The largest relative error of rounding, and the largest absolute one among subnormals.
_ROUNDING = {
    "float64": (2.0**-40, 0.0),
    "float32": (2.0**-24, 2.0**-149),
    "float16": (2.0**-11, 2.0**-24),
    "bfloat16": (2.0**-8, 2.0**-133),
}
_SAMPLES = 64
_HALF_A_BFLOAT16_ULP = 0x8000


@functools.lru_cache(maxsize=4096)
def digest_of_zeros(dtype: str, shape: Shape) -> str | None:
    if math.prod(shape) <= _ZEROS_LIMIT:
        with contextlib.suppress(UsageError):
            return digest(_zeros(dtype, shape))
    return None


def find_pattern(
    x: Tensor, y: Tensor, a: TensorView, b: TensorView, stats: DiffStats
) -> str | None:
    """Name how `x` and `y` differ, if a pattern fits. `a` and `b` view them in one dtype."""
    at = stats.worst_index or ()
    old, new = a.item(at), b.item(at)
    if stats.nonfinite_mismatched:
        kind = "NaNs" if cmath.isnan(old) or cmath.isnan(new) else "infinities"
        counts = {"baseline": stats.nonfinite_baseline, "target": stats.nonfinite_target}
        sides = [side for side, count in counts.items() if count]
        return f"{kind} in the {sides[0]}" if len(sides) == 1 else f"{kind} that do not match"
    if stats.max_abs == 0:
        return "only the signs of zeros"
    if stats.elements == 1:
        return None
    for side, worst, view in (("target", new, b), ("baseline", old, a)):
        whole = stats.rel == 1 or math.isclose(stats.rel, 1)
        if whole and worst == 0 and diff(_zeros(view.dtype, view.shape), view).max_abs == 0:
            return f"all zeros in the {side}"
    if stats.mismatched == 1 and x.dtype == y.dtype and (bit := _flipped_bit(a, b, at)) is not None:
        return f"one flipped bit (bit {bit})"
    if len(at) > 1 and a.shape[-1] == a.shape[-2]:
        mirrored = (*at[:-2], at[-1], at[-2])
        if a.item(mirrored) == new and is_transposed(x, y):
            return "transposed"
    if a.dtype == "float32" and stats.max_ulp <= _HALF_A_BFLOAT16_ULP:
        for side, tensor in (("target", y), ("baseline", x)):
            if _holds_only_bfloat16(tensor):
                return f"rounded to bf16 in the {side}"
    factor = _scale(a, b, stats)
    return None if factor is None else f"scaled by {factor}"


def is_transposed(x: Tensor, y: Tensor) -> bool:
    """Whether `y` is `x` with its last two axes swapped, or with all reversed."""
    axes = list(range(len(x.shape)))
    for order in {(*axes[:-2], *axes[:-3:-1]), tuple(reversed(axes))}:
        turned = x.with_axes(order)
        alike = (turned.dtype, turned.shape) == (y.dtype, y.shape)
        if alike and diff(turned.view(), y.view()).identical:
            return True
    return False


def _zeros(dtype: str, shape: Shape) -> TensorView:
    return TensorView(bytes(16), dtype, shape, strides=[0] * len(shape))


def _flipped_bit(a: TensorView, b: TensorView, at: Shape) -> int | None:
    position = 0
    for index, size in zip(at, a.shape, strict=True):
        position = position * size + index
    old, new = (int.from_bytes(element_bytes(view, position, 1), "little") for view in (a, b))
    return (old ^ new).bit_length() - 1 if (old ^ new).bit_count() == 1 else None


def _holds_only_bfloat16(tensor: Tensor) -> bool:
    if tensor.dtype != "float32":
        return tensor.dtype == "bfloat16"
    # The same strides with a narrower dtype reach the low half of each number.
    low_halves = Tensor("uint16", tensor.shape, tensor.blocks).view()
    if low_halves.item([0] * len(tensor.shape)):
        return False
    return diff(_zeros("uint16", tensor.shape), low_halves).identical


def _scale(a: TensorView, b: TensorView, stats: DiffStats) -> str | None:
    """The factor k for which b = k a, if the worst element and a sample of others fit it."""
    # If b = k a, then rel_l2 = abs(k - 1).
    worst = stats.worst_index or ()
    if a.dtype not in _ROUNDING or stats.mismatched == 1 or not a.item(worst):
        return None
    relative, absolute = _ROUNDING[a.dtype]
    if not 2.5 * relative < stats.rel_l2 < math.inf:
        return None
    k = 1 + math.copysign(stats.rel_l2, b.item(worst).real / a.item(worst).real - 1)

    def fits(at: Shape) -> bool:
        old, new = a.item(at).real, b.item(at).real
        return abs(new - k * old) <= 2 * relative * abs(k * old) + absolute + 1e-12 * abs(old)

    if not fits(worst):
        return None
    # An odd multiplier spreads the sample over rows and columns alike.
    positions = {n * 2654435761 % stats.elements for n in range(_SAMPLES)}
    if not all(fits(_index(position, a.shape)) for position in positions):
        return None
    digits = 3 + max(0, -math.floor(math.log10(stats.rel_l2)) - 1)
    return f"{k:.{digits if DTYPES[a.dtype].itemsize < 4 else max(digits, 6)}g}"


def _index(position: int, shape: Shape) -> Shape:
    index = []
    for size in reversed(shape):
        position, at = divmod(position, size)
        index.append(at)
    return tuple(reversed(index))
