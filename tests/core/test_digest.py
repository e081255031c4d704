import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.core_tensors import (
    CHUNK_BYTES,
    THREADED_BYTES,
    dtypes,
    flat,
    generators,
    on_every_path,
    scattered,
    shapes,
)
from support.exact_reference import documented_digest_source, reference_digest
from unscathed.core import TensorView, UsageError, digest
from unscathed.core.dtypes import DTYPES


def digest_of_copy(array):
    return reference_digest(array.dtype.name, array.shape, array.tobytes())


def test_the_documented_digest_fits_in_ten_lines():
    assert len(documented_digest_source().splitlines()) <= 10


def test_stored_digests_stay_valid():
    assert (
        digest(np.arange(6, dtype=np.float32).reshape(2, 3)) == "b40def6bb80193da4d76dfedbe373fa5"
    )
    assert digest(np.arange(100_000, dtype=np.int64)) == "bed6bc4bf60029f14e178ec13b70e6f4"


def test_every_length_up_to_three_blocks_matches_xxhash(simd_path):
    data = np.random.default_rng(0).integers(256, size=3200, dtype=np.uint8)
    for size in range(len(data)):
        assert digest(data[:size].copy()) == digest_of_copy(data[:size]), size


@pytest.mark.parametrize("chunks", [1, 2, 17])
@pytest.mark.parametrize("extra", [-1, 0, 1, 241])
def test_lengths_around_a_chunk_match_xxhash(simd_path, chunks, extra):
    data = np.random.default_rng(0).bytes(chunks * CHUNK_BYTES + extra)
    assert digest(flat("uint8", data)) == reference_digest("uint8", (len(data),), data)


@settings(max_examples=300)
@given(dtypes, shapes, generators)
def test_any_layout_matches_xxhash(dtype, shape, generator):
    data = generator.bytes(math.prod(shape) * DTYPES[dtype].itemsize)
    view = scattered(dtype, shape, data, generator)
    assert on_every_path(lambda: digest(view)) == reference_digest(dtype, shape, data)


@given(st.data(), st.sampled_from(["uint8", "float16", "int32", "float64", "complex128"]), shapes)
def test_overlapping_and_zero_strides_match_numpy(data, dtype, shape):
    strides = [data.draw(st.integers(-20, 20)) for _ in shape]
    buffer = np.random.default_rng(0).bytes(8192)
    elements = np.ndarray(shape, f"V{DTYPES[dtype].itemsize}", buffer, 4096, strides)
    view = TensorView(buffer, dtype, shape, strides, 4096)
    assert digest(view) == reference_digest(dtype, shape, elements.tobytes())


@settings(max_examples=25)
@given(
    st.sampled_from(["uint8", "bfloat16", "float32", "int64", "complex128"]),
    st.sampled_from([(3,), (1021,), (7, 33), (129, 5), (300_000,)]),
    generators,
)
def test_threads_and_strides_change_nothing_across_chunks(dtype, inner, generator):
    itemsize = DTYPES[dtype].itemsize
    shape = (THREADED_BYTES // itemsize // math.prod(inner) + 1, *inner)
    data = generator.bytes(math.prod(shape) * itemsize)
    view = scattered(dtype, shape, data, generator)
    digests = {digest(view, threads=threads) for threads in (1, 3, None)}
    assert digests == {reference_digest(dtype, shape, data)}


@pytest.mark.parametrize("size", [CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 700_001])
def test_long_rows_of_a_larger_buffer_match_their_copy(size):
    rows = np.random.default_rng(0).integers(256, size=(4, size + 9), dtype=np.uint8)[:, 9:]
    assert digest(rows) == digest(rows.copy()) == digest_of_copy(rows)


def test_shape_order_and_values_all_count():
    numbers = np.arange(6, dtype=np.float32)
    tensors = [
        *(numbers.reshape(shape) for shape in [(6,), (2, 3), (3, 2), (1, 6)]),
        numbers[::-1],
        np.ones(4096),
        np.zeros(4096),
        -np.zeros(4096),
        np.zeros(()),
        np.zeros(1),
        np.zeros(0),
        np.zeros((0, 1)),
    ]
    assert len(set(map(digest, tensors))) == len(tensors)


def test_the_dtype_counts():
    assert len({digest(TensorView(b"", dtype, (0,))) for dtype in DTYPES}) == len(DTYPES)


def test_swapping_two_chunks_changes_the_digest():
    chunks = np.random.default_rng(0).integers(256, size=(2, CHUNK_BYTES), dtype=np.uint8)
    assert digest(chunks) != digest(chunks[::-1])


@pytest.mark.parametrize("threads", [0, -1])
def test_a_thread_count_below_one_is_refused(threads):
    with pytest.raises(UsageError, match=f"threads={threads}"):
        digest(np.zeros(1), threads=threads)
