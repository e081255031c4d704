"""diff against exact arithmetic, and against itself under every path, layout and thread count."""

import dataclasses
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.core_tensors import (
    BLOCK_NUMBERS,
    THREADED_BYTES,
    content_pairs,
    finite_bytes,
    flat,
    generators,
    mix,
    on_every_path,
    ordinary_bytes,
    scattered,
)
from support.exact_reference import decode, exact_diff, exact_limit, is_integer
from unscathed.core import TensorView, diff
from unscathed.core.dtypes import DTYPES

ROUNDING = Fraction(1, 10**13)
TINY = Fraction(2 * math.ulp(0.0))
HUGE = Fraction(1.79e308)
ROUNDED_FIELDS = ("max_abs", "mean_abs", "rel", "rel_l2")

# Multiples of 64 elements go to the vector kernels, and the other sizes to the scalar code.
small_shapes = st.sampled_from([(64,), (2, 4, 8), (8, 16), (), (3,), (5, 7), (0, 2)])


def assert_exact(dtype, shape, baseline, target, stats):
    """Return the distances of the differing elements, for further checks."""
    expected, distances = exact_diff(dtype, baseline, target)
    for name, value in expected.items():
        found = getattr(stats, name)
        if name in ROUNDED_FIELDS:
            assert found == pytest.approx(value, rel=float(ROUNDING), abs=float(TINY)), name
            assert (found == 0) == (value == 0), name
        else:
            assert found == value, name

    if not distances:
        assert stats.worst_index is None
        return distances
    worst = np.ravel_multi_index(stats.worst_index, shape) if shape else 0
    first_largest = max(distances, key=distances.get)
    if is_integer(dtype) or stats.nonfinite_mismatched:
        assert worst == first_largest
    else:
        assert distances[worst] >= min(distances[first_largest] * (1 - ROUNDING) - TINY, HUGE)
        assert dtype.startswith("complex") or worst <= first_largest
    return distances


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=50)
@given(data=st.data(), shape=small_shapes, generator=generators)
def test_statistics_match_exact_arithmetic(dtype, data, shape, generator):
    baseline, target = data.draw(content_pairs(dtype, math.prod(shape)))
    x, y = (scattered(dtype, shape, side, generator) for side in (baseline, target))
    stats = on_every_path(lambda: diff(x, y))
    distances = assert_exact(dtype, shape, baseline, target, stats)

    rtol, atol = generator.choice([0, 1e-3, 0.7]), generator.choice([0, 1e-40, 0.3, 100])
    counted = on_every_path(lambda: diff(x, y, rtol=rtol, atol=atol))
    assert dataclasses.replace(counted, outside_tolerance=None) == stats
    values = decode(dtype, baseline)
    surely = maybe = stats.nonfinite_mismatched
    for i, distance in distances.items():
        if 0 < distance < math.inf:
            limit = exact_limit(values[i], rtol, atol)
            surely += distance > limit * (1 + ROUNDING) + TINY
            maybe += distance > limit * (1 - ROUNDING) - TINY
    assert surely <= counted.outside_tolerance <= maybe


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=3)
@given(data=st.data())
def test_unlike_blocks_add_up_exactly(dtype, data):
    blocks = [data.draw(content_pairs(dtype, size)) for size in (BLOCK_NUMBERS, 64)]
    baseline, target = (b"".join(side) for side in zip(*blocks, strict=True))
    x, y = flat(dtype, baseline), flat(dtype, target)
    assert_exact(dtype, x.shape, baseline, target, on_every_path(lambda: diff(x, y)))


@pytest.mark.parametrize(
    "exponents", [(402, 398), (398, 402), (-402, -398), (-398, -402), (1021, -1070), (-1070, 0)]
)
def test_float64_blocks_of_different_scales_add_up_exactly(exponents):
    generator = np.random.default_rng(0)
    baseline, target = (
        b"".join(ordinary_bytes("float64", BLOCK_NUMBERS, generator, 2.0**e / 8) for e in exponents)
        for _ in range(2)
    )
    x, y = flat("float64", baseline), flat("float64", target)
    assert_exact("float64", x.shape, baseline, target, on_every_path(lambda: diff(x, y)))


@pytest.mark.parametrize("dtype", [name for name in DTYPES if DTYPES[name].itemsize == 1])
def test_every_value_of_an_8_bit_type_is_measured_exactly(dtype):
    for bits in range(256):
        baseline, target = bytes([bits]) * 64, bytes([0x38]) * 63 + bytes([bits])
        x, y = flat(dtype, baseline), flat(dtype, target)
        stats = on_every_path(lambda x=x, y=y: diff(x, y))
        expected, _ = exact_diff(dtype, baseline[:1], target[:1])
        assert (stats.max_abs, stats.max_ulp) == (expected["max_abs"], expected["max_ulp"])
        equal = on_every_path(lambda x=x: diff(x, x))
        assert equal.nonfinite_baseline == 64 * expected["nonfinite_baseline"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("make", [ordinary_bytes, finite_bytes])
def test_paths_round_long_sums_alike(dtype, make):
    generator = np.random.default_rng(0)
    for blocks in (1, 1, 1, 2, 5):
        x, y = (flat(dtype, make(dtype, blocks * BLOCK_NUMBERS, generator)) for _ in range(2))
        assert on_every_path(lambda x=x, y=y: diff(x, y)).mismatched > 0


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "int64", "complex64"])
@pytest.mark.parametrize("equal_rows", [0, 1300])
def test_threads_strides_and_paths_give_the_same_bits(dtype, equal_rows):
    generator = np.random.default_rng(0)
    row_bytes = THREADED_BYTES // 1536 + 48
    shape = (1536, row_bytes // DTYPES[dtype].itemsize)
    baseline, other = (ordinary_bytes(dtype, math.prod(shape), generator) for _ in range(2))
    equal = equal_rows * row_bytes
    target = baseline[:equal] + mix(dtype, baseline[equal:], other[equal:], 0.5, generator)

    x, y = (TensorView(side, dtype, shape) for side in (baseline, target))
    stats = on_every_path(lambda: diff(x, y, threads=1))
    assert stats.rel > 0
    assert diff(x, y, threads=2) == diff(x, y, threads=3) == stats
    x, y = (scattered(dtype, shape, side, generator) for side in (baseline, target))
    assert diff(x, y, threads=1) == diff(x, y, threads=3) == stats
