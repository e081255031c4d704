"""Tensors whose elements must be computed, a slab at a time. NumPy is imported only for these."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from unscathed.comparison.formats.sources import Computed
from unscathed.comparison.formats.tensor import Shape, Tensor, stored
from unscathed.core import TensorView
from unscathed.core.dtypes import DTYPES
from unscathed.core.memory import element_bytes

_SLAB_ELEMENTS = 1 << 18

SUMMABLE = {
    **dict.fromkeys(("float16", "bfloat16", "float32"), "float32"),
    **{name: name for name in DTYPES if "int" in name or name in ("float64", "complex64")},
}
"""The dtypes that can be summed, each with the one in which that is done."""


def computed(path: str, dtype: str, shape: Shape, chunks: Callable[[], Iterator[bytes]]) -> Tensor:
    size = math.prod(shape) * DTYPES[dtype].itemsize
    return stored(Computed(path, size, chunks).whole(), dtype, shape)


def slabs(view: TensorView) -> Iterator[bytes]:
    elements = math.prod(view.shape)
    for start in range(0, elements, _SLAB_ELEMENTS):
        yield element_bytes(view, start, min(_SLAB_ELEMENTS, elements - start))


def byte_swapped(tensor: Tensor) -> Tensor:
    import numpy

    width = _number_size(tensor.dtype)
    return _combined([tensor], lambda x: numpy.frombuffer(x[0], f"u{width}").byteswap())


def with_signs_flipped(tensor: Tensor, *, negated: bool, conjugated: bool) -> Tensor:
    import numpy

    width = _number_size(tensor.dtype)
    flips = [negated, negated != conjugated] if "complex" in tensor.dtype else [negated]
    signs = numpy.array([flip << (8 * width - 1) for flip in flips], f"u{width}")

    def flip(slabs: list[bytes]) -> Any:
        numbers = numpy.frombuffer(slabs[0], f"u{width}").reshape(-1, len(signs))
        return -numbers if negated and "int" in tensor.dtype else numbers ^ signs

    return _combined([tensor], flip)


def summed(parts: Sequence[Tensor]) -> Tensor:
    """The sum of the parts, in order. Half precision is added in float32, and rounded once."""
    import numpy

    dtype = parts[0].dtype

    def add(slabs: list[bytes]) -> Any:
        with numpy.errstate(all="ignore"):
            total = numpy.frombuffer(slabs[0], SUMMABLE[dtype])
            for slab in slabs[1:]:
                total = total + numpy.frombuffer(slab, SUMMABLE[dtype])
            if dtype != "bfloat16":
                return total.astype(dtype)
        bits = total.view("u4")
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return numpy.where(numpy.isnan(total), 0x7FC0, nearest_even).astype("u2")

    return _combined(parts, add, SUMMABLE[dtype])


def _number_size(dtype: str) -> int:
    return DTYPES[dtype].itemsize // (2 if "complex" in dtype else 1)


def _combined(
    parts: Sequence[Tensor], combine: Callable[[list[bytes]], Any], read_as: str | None = None
) -> Tensor:
    first = parts[0]
    if not first.blocks:
        return first

    def chunks() -> Iterator[bytes]:
        for group in zip(*(slabs(part.view(read_as)) for part in parts), strict=True):
            yield combine(list(group)).tobytes()

    return computed(first.blocks[0].source.path, first.dtype, first.shape, chunks)
