"""Tensors for the tests of digest and diff: awkward values, in awkward layouts."""

import math

import numpy as np
from hypothesis import strategies as st

from support.exact_reference import is_integer, part_dtype
from unscathed.core import TensorView, _native
from unscathed.core.dtypes import DTYPES

BLOCK_NUMBERS = 2048
CHUNK_BYTES = 256 * 1024
THREADED_BYTES = 6 * 1024 * 1024
"""Enough for three threads."""

dtypes = st.sampled_from(sorted(DTYPES))
generators = st.integers(0, 2**32).map(np.random.default_rng)
shapes = st.lists(st.integers(1, 19), max_size=3).map(tuple) | st.sampled_from(
    [(0,), (3, 0, 2), (64,), (2, 3, 2, 4, 4), (40, 64)]
)


def on_every_path(function):
    """Return what `function()` gives, having checked that each SIMD path gives the same bits."""
    before = _native.active_path()
    results = {}
    try:
        for path in _native.supported_paths():
            _native.force_path(path)
            results[path] = function()
    finally:
        _native.force_path(before)
    assert len(set(map(repr, results.values()))) == 1, results
    return results["portable"]


def flat(dtype, data):
    return TensorView(data, dtype, (len(data) // DTYPES[dtype].itemsize,))


def number_count(dtype, elements):
    return elements * DTYPES[dtype].itemsize // part_dtype(dtype).itemsize


def ordinary_bytes(dtype, elements, generator, scale=1.0):
    """Finite values of similar size, like weights."""
    count = number_count(dtype, elements)
    if is_integer(dtype):
        return generator.bytes(elements * DTYPES[dtype].itemsize)
    values = generator.standard_normal(count) * scale
    return (
        (abs(values) if dtype == "float8_e8m0fnu" else values).astype(part_dtype(dtype)).tobytes()
    )


def finite_bytes(dtype, elements, generator):
    """Finite values from the type's whole range."""
    numbers = np.frombuffer(generator.bytes(elements * DTYPES[dtype].itemsize), part_dtype(dtype))
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(numbers), numbers, np.ones_like(numbers)).tobytes()


def edge_bytes(dtype, elements, generator):
    """Zeros, subnormals, extremes and NaNs."""
    width = part_dtype(dtype).itemsize
    sign = 1 << (8 * width - 1)
    edges = np.array([0, 1, 2, sign - 1, sign, sign + 1, 2 * sign - 1], f"u{width}")
    return generator.choice(edges, number_count(dtype, elements)).tobytes()


def mix(dtype, data, other, share, generator):
    """Replace about that share of the numbers in `data` by those of `other`."""
    bits = f"u{part_dtype(dtype).itemsize}"
    data, other = np.frombuffer(data, bits), np.frombuffer(other, bits)
    return np.where(generator.random(len(data)) < share, other, data).tobytes()


@st.composite
def contents(draw, dtype, elements):
    generator = draw(generators)
    kind = draw(st.sampled_from(["ordinary", "ordinary", "finite", "finite", "edges", "any", "0"]))
    if kind == "ordinary":
        exponents = [0, -1070, -540, -400, -395, 395, 400, 520, 1021]
        exponent = draw(st.sampled_from(exponents)) if part_dtype(dtype) == np.float64 else 0
        return ordinary_bytes(dtype, elements, generator, 2.0**exponent)
    if kind == "finite":
        return finite_bytes(dtype, elements, generator)
    if kind == "edges":
        return edge_bytes(dtype, elements, generator)
    size = elements * DTYPES[dtype].itemsize
    return generator.bytes(size) if kind == "any" else bytes(size)


@st.composite
def content_pairs(draw, dtype, elements):
    """A baseline, and a target that differs from it nowhere, here and there, or all over."""
    baseline = draw(contents(dtype, elements))
    lowest_bit_flipped = np.frombuffer(baseline, f"u{part_dtype(dtype).itemsize}") ^ 1
    other = draw(contents(dtype, elements) | st.just(lowest_bit_flipped.tobytes()))
    share = draw(st.sampled_from([1, 0.3, 2 / (elements + 1), 0]))
    return baseline, mix(dtype, baseline, other, share, draw(generators))


def scattered(dtype, shape, data, generator):
    """View `data` through shuffled axes, gaps, negative strides and an unaligned start.

    The buffer is no larger than the view needs, so AddressSanitizer sees any read beyond it.
    """
    itemsize = DTYPES[dtype].itemsize
    if math.prod(shape) == 0:
        return TensorView(b"", dtype, shape)
    strides = [0] * len(shape)
    span = itemsize
    offset = padding = int(generator.integers(8))
    for axis in generator.permutation(len(shape)):
        stride = span + int(generator.choice([0, 0, 1, itemsize]))
        span += stride * (shape[axis] - 1)
        strides[axis] = stride if generator.random() < 0.7 else -stride
        offset += max(-strides[axis], 0) * (shape[axis] - 1)
    buffer = np.full(padding + span, 0xFF, np.uint8)
    elements = np.ndarray(shape, f"V{itemsize}", buffer, offset, strides)
    elements[...] = np.frombuffer(data, f"V{itemsize}").reshape(shape)
    return TensorView(buffer, dtype, shape, strides, offset)
