"""The digest of a tensor and the diff of two. Both run without the GIL."""

import operator
from dataclasses import dataclass

from unscathed.core import _native
from unscathed.core._view import TensorView
from unscathed.core.errors import UsageError

_AUTOMATIC_THREADS = 0
_MAX_THREADS = 1024


@dataclass(frozen=True)
class DiffStats:
    """How a target `y` differs from a baseline `x`.

    A NaN or infinity with the same bits on both sides is equal, and is left out of the sums. Any
    other makes `max_abs`, `mean_abs`, `rel`, `rel_l2` and `max_ulp` infinite. None is ever NaN.
    """

    elements: int
    mismatched: int
    """Elements whose bits differ, as 0.0 and -0.0 do."""
    max_abs: float
    mean_abs: float
    rel: float
    """sum((x-y)^2) / sum(x^2+y^2), which is a squared error."""
    rel_l2: float
    """|x-y| / |x| in the Euclidean norm; infinite if only the baseline is all zeros."""
    max_ulp: int | float
    """The most steps between representable values: an exact int, or `math.inf`."""
    worst_index: tuple[int, ...] | None
    """The first differing element with the largest difference; None if identical."""
    nonfinite_mismatched: int
    """Differing elements where either side is NaN or infinite."""
    nonfinite_baseline: int
    nonfinite_target: int
    outside_tolerance: int | None = None
    """Differing elements that fail |x-y| <= atol + rtol*|x|; None if neither was given."""

    @property
    def identical(self) -> bool:
        return self.mismatched == 0


def digest(x: object, *, threads: int | None = None) -> str:
    """Return 32 hex characters that cover the dtype, the shape and the elements in logical order.

    `x` is a TensorView, a NumPy array or a torch tensor. `threads` is an upper limit, by default
    the number of CPUs. Neither it nor the strides change the result.
    """
    view = TensorView.of(x)
    return _native.digest(view._checked(), _thread_limit(threads))


def diff(
    baseline: object,
    target: object,
    *,
    threads: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> DiffStats:
    """Compare two tensors of the same dtype and shape, given as for `digest`.

    Passing `rtol` or `atol` also counts `outside_tolerance`; the one left out is 0.
    """
    x, y = TensorView.of(baseline), TensorView.of(target)
    tolerance = None if rtol is None and atol is None else (rtol or 0.0, atol or 0.0)
    return DiffStats(*_native.diff(x._checked(), y._checked(), tolerance, _thread_limit(threads)))


def _thread_limit(threads: int | None) -> int:
    if threads is None:
        return _AUTOMATIC_THREADS
    if operator.index(threads) < 1:
        raise UsageError(f"threads={threads} is not a thread count. Use 1 or more, or None.")
    return min(threads, _MAX_THREADS)
