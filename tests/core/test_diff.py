"""Cases that comparison tools are known to get wrong, each on every SIMD path."""

import dataclasses
import math
import sys

import ml_dtypes
import numpy as np
import pytest

from support.core_tensors import BLOCK_NUMBERS, CHUNK_BYTES, THREADED_BYTES, flat
from unscathed.core import DiffStats, UsageError, diff
from unscathed.core.dtypes import DTYPES

pytestmark = pytest.mark.usefixtures("simd_path")

FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]


def sizes(stats):
    return [stats.max_abs, stats.mean_abs, stats.rel, stats.rel_l2, stats.max_ulp]


def diff_of(x, y, dtype, **tolerance):
    """Repeat the values until the vector kernels take them."""
    return diff(np.tile(np.array(x, dtype), 64), np.tile(np.array(y, dtype), 64), **tolerance)


def test_every_field_of_a_small_example():
    stats = diff(np.array([[3, 0], [4, 0]], np.int32), np.array([[3, 1], [2, 0]], np.int32))
    assert stats == DiffStats(4, 2, 2.0, 0.75, 5 / 39, math.sqrt(5 / 25), 2, (1, 0), 0, 0, 0, None)
    assert not stats.identical
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.mismatched = 0


def test_one_ulp_in_a_thousand_elements_is_a_difference():
    x = np.ones(1000, np.float32)
    y = x.copy()
    y[617] = np.nextafter(y[617], np.float32(2))
    stats = diff(x, y)
    assert (stats.mismatched, stats.max_ulp, stats.worst_index) == (1, 1, (617,))
    assert min(sizes(stats)) > 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_flip_of_any_one_bit_is_found(dtype):
    itemsize = DTYPES[dtype].itemsize
    size = 128 + 3 * itemsize
    for bit in range(8 * size):
        stats = diff(flat(dtype, bytes(size)), flat(dtype, (1 << bit).to_bytes(size, "little")))
        assert (stats.mismatched, stats.worst_index) == (1, (bit // 8 // itemsize,))


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_same_nan_and_infinities_are_identical_and_counted(dtype):
    values = [1, math.nan, math.inf, -math.inf]
    stats = diff_of(values, values, dtype)
    assert stats == DiffStats(256, 0, 0, 0, 0, 0, 0, None, 0, 192, 192)
    assert stats.identical


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_shared_nan_does_not_hide_another_difference(dtype):
    stats = diff_of([math.nan, 1], [math.nan, 2], dtype)
    assert sizes(stats)[:4] == [1, 0.5, 0.2, 1]


@pytest.mark.parametrize("dtype", [*FLOATS, np.complex64])
@pytest.mark.parametrize(
    ("x", "y"),
    [(1, math.nan), (math.nan, 1), (1, math.inf), (math.inf, -math.inf), (math.nan, -math.nan)],
)
def test_a_nonfinite_difference_fails_every_limit(dtype, x, y):
    stats = diff_of([1, x], [64, y], dtype, rtol=1e300, atol=1e300)
    assert sizes(stats) == [math.inf] * 5
    assert (stats.nonfinite_mismatched, stats.outside_tolerance) == (64, 64)
    assert stats.worst_index == (1,)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (4096,)])
def test_zeros_and_empty_tensors_are_identical(shape):
    stats = diff(np.zeros(shape), np.zeros(shape))
    assert stats == DiffStats(math.prod(shape), 0, 0, 0, 0, 0, 0, None, 0, 0, 0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_negative_zero_differs_by_nothing(dtype):
    stats = diff_of([0.0, 0.0], [0.0, -0.0], dtype)
    assert (stats.identical, stats.worst_index, sizes(stats)) == (False, (1,), [0] * 5)


def test_a_negative_zero_is_located_beyond_the_first_chunk():
    y = np.zeros(CHUNK_BYTES, np.float32)
    y[-BLOCK_NUMBERS - 5] = -0.0
    assert diff(np.zeros_like(y), y).worst_index == (len(y) - BLOCK_NUMBERS - 5,)


def test_only_the_baseline_being_zero_gives_an_infinite_rel_l2():
    stats = diff_of([0], [1], np.float32)
    assert (stats.rel, stats.rel_l2) == (1, math.inf)


@pytest.mark.parametrize(
    ("dtype", "x", "y", "max_abs", "max_ulp"),
    [
        (np.int8, -128, 127, 255, 255),
        (np.int64, 2**53, 2**53 + 1, 1, 1),
        (np.int64, -(2**63), 2**63 - 1, 2.0**64, 2**64 - 1),
        (np.uint64, 2**64 - 1, 2**64 - 2, 1, 1),
        (np.bool_, True, False, 1, 1),
        (ml_dtypes.float8_e4m3fn, 1, 1.125, 0.125, 1),
        (ml_dtypes.float8_e8m0fnu, 1, 4, 3, 2),
        (np.float32, 2.0**-149, -(2.0**-149), 2.0**-148, 2),
        (np.complex64, 4 + 4j, 7 + 8j, 5, 2**23),
    ],
)
def test_differences_neither_wrap_nor_round_away(dtype, x, y, max_abs, max_ulp):
    stats = diff_of([x], [y], dtype)
    assert (stats.max_abs, stats.max_ulp) == (max_abs, max_ulp)


def test_integers_that_round_to_one_float_are_still_ranked():
    y = np.zeros(2 * BLOCK_NUMBERS, np.int64)
    y[[0, -2, -1]] = 2**60, 2**60, 2**60 + 1
    assert diff(np.zeros_like(y), y).worst_index == (len(y) - 1,)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("value", [5e-324, 2.0**-600, 2.0**600, 2.0**1022])
def test_rel_does_not_depend_on_the_scale(dtype, value):
    assert sizes(diff_of([value], [2 * value], dtype))[:4] == [value, value, 0.2, 1]


def test_a_distance_beyond_float64_leaves_the_ratios_right():
    largest = sys.float_info.max
    stats = diff_of([largest, 0, 0, 0], [-largest, 0, 0, 0], np.float64, rtol=1.5)
    assert sizes(stats)[:4] == pytest.approx([math.inf, largest / 2, 2, 2])
    assert stats.outside_tolerance == 64


def test_a_difference_whose_square_underflows_is_kept():
    assert diff_of([1, 2.0**-600], [1, 0], np.float64).rel_l2 == 2.0**-600


def test_a_tiny_difference_beside_huge_values_is_not_zero():
    assert min(sizes(diff_of([1e300, 5e-324], [1e300, 0], np.float64))) > 0


@pytest.mark.parametrize("worst", [3.0, math.nan])
def test_the_first_of_equally_bad_elements_is_the_worst(worst):
    x = np.ones((THREADED_BYTES // 4096, 1024), np.float32)
    y = x.copy()
    y[0, 0] = 2
    y[700, 9] = y[700, 10] = y[704, 0] = y[-1, -1] = worst
    assert diff(x, y, threads=3).worst_index == (700, 9)


@pytest.mark.parametrize("position", [0, CHUNK_BYTES - 1, CHUNK_BYTES, THREADED_BYTES // 4 - 1])
@pytest.mark.parametrize("threads", [1, 3])
def test_equal_chunks_count_towards_the_norms(position, threads):
    x = np.ones(THREADED_BYTES // 4, np.float32)
    x[[5, -5]] = math.inf
    y = x.copy()
    y[position] = 3
    stats = diff(x, y, threads=threads)
    finite = len(x) - 2
    assert (stats.rel, stats.rel_l2) == (4 / (2 * finite + 8), math.sqrt(4 / finite))
    assert (stats.nonfinite_baseline, stats.nonfinite_target) == (2, 2)
    assert stats.worst_index == (position,)


@pytest.mark.parametrize(
    ("tolerance", "outside"),
    [({}, None), ({"atol": 0}, 128), ({"atol": 2}, 0), ({"rtol": 0.5}, 64), ({"rtol": 1}, 0)],
)
def test_tolerance_is_inclusive_and_relative_to_the_baseline(tolerance, outside):
    assert diff_of([4, 1, 7], [2, 2, 7], np.float32, **tolerance).outside_tolerance == outside


def test_tolerance_is_counted_in_every_chunk():
    x = np.zeros(CHUNK_BYTES, np.float32)
    y = x.copy()
    y[::1024] = 1
    assert diff(x, y, atol=0.5).outside_tolerance == len(x) // 1024


@pytest.mark.parametrize("limit", [-1, math.nan, math.inf])
@pytest.mark.parametrize("name", ["rtol", "atol"])
def test_a_meaningless_tolerance_is_refused(name, limit):
    with pytest.raises(UsageError, match="finite and not negative"):
        diff(np.zeros(1), np.zeros(1), **{name: limit})


@pytest.mark.parametrize(
    ("target", "named"),
    [(np.zeros((2, 3), np.bool_), r"bool\[2,3\]"), (np.zeros((3, 2), np.uint8), r"uint8\[3,2\]")],
)
def test_another_dtype_or_shape_is_refused(target, named):
    with pytest.raises(UsageError, match=rf"baseline is uint8\[2,3\] but the target is {named}"):
        diff(np.zeros((2, 3), np.uint8), target)
