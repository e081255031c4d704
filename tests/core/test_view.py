import gc
import itertools
import math
import mmap

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.core_tensors import dtypes, flat, generators, scattered, shapes
from support.exact_reference import decode, reference_digest
from unscathed.core import TensorView, UsageError, diff, digest
from unscathed.core.dtypes import DTYPES

NUMPY_DTYPES = [name for name in DTYPES if name != "complex32"]


@settings(max_examples=500)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(-9, 9)), max_size=3),
    st.integers(-2, 30),
    st.integers(0, 32),
)
def test_a_view_is_accepted_exactly_when_it_fits(axes, offset, size):
    shape, strides = [length for length, _ in axes], [stride for _, stride in axes]
    starts = [offset + np.dot(index, strides) for index in itertools.product(*map(range, shape))]
    if offset >= 0 and all(0 <= start <= size - 2 for start in starts):
        assert TensorView(bytes(size), "int16", shape, strides, offset).shape == tuple(shape)
    else:
        with pytest.raises(UsageError, match=f"outside its buffer of {size} bytes"):
            TensorView(bytes(size), "int16", shape, strides, offset)


@pytest.mark.parametrize(
    ("shape", "strides", "offset", "message"),
    [
        ((2**62,), None, 0, "overflows"),
        ((2**32, 2**32), (0, 0), 0, "overflows"),
        ((5,), (2**62,), 0, "overflows"),
        ((2, 2), (2**63 - 8, 2**63 - 8), 0, "overflows"),
        ((2,), (-(2**63),), 8, "overflows"),
        ((1,), None, 2**63 - 1, "outside its buffer"),
        ((2,), (-4,), -(2**63), "outside its buffer"),
        ((1,), None, 2**64, "64-bit ints"),
        ((2**64 + 1,), None, 0, "64-bit ints"),
        ((1.5,), None, 0, "64-bit ints"),
        ((-1,), None, 0, "negative size"),
        ((0, -1), None, 0, "negative size"),
        ((2, 2), (4,), 0, "one stride for each axis"),
    ],
)
def test_a_malformed_layout_is_refused(shape, strides, offset, message):
    with pytest.raises(UsageError, match=message):
        TensorView(bytes(64), "float32", shape, strides, offset)


@pytest.mark.parametrize("buffer", ["text", None, memoryview(bytes(8))[::2], np.zeros(8)[::2]])
def test_only_a_contiguous_buffer_can_be_viewed(buffer):
    with pytest.raises(UsageError, match="contiguous buffer"):
        TensorView(buffer, "uint8", (1,))


def test_an_unknown_dtype_is_refused_with_the_known_ones():
    with pytest.raises(UsageError, match="'float128' is not supported") as refusal:
        TensorView(bytes(16), "float128", (1,))
    assert str(refusal.value).endswith(f"{', '.join(DTYPES)}.")


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_the_dtype_table_agrees_with_the_native_sizes(dtype):
    assert TensorView(bytes(dtype.itemsize), dtype.name, ()).dtype == dtype.name
    with pytest.raises(UsageError, match="outside its buffer"):
        TensorView(bytes(dtype.itemsize - 1), dtype.name, ())


def test_a_view_keeps_its_buffer_alive_and_in_place():
    memory = mmap.mmap(-1, 4096)
    view = TensorView(memory, "uint8", (4096,))
    with pytest.raises(BufferError):
        memory.close()
    del view
    memory.close()

    view = TensorView(bytearray(b"abcd" * 1000), "uint8", (4000,))
    gc.collect()
    assert digest(view) == reference_digest("uint8", (4000,), b"abcd" * 1000)


def test_offsets_and_strides_may_exceed_32_bits(tmp_path):
    far = 2**32 + 3
    with open(tmp_path / "sparse", "w+b") as file:
        file.seek(far)
        file.write(b"\x07")
        file.flush()
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    view = TensorView(memory, "uint8", (2,), (-far,), far)
    assert digest(view) == digest(np.array([7, 0], np.uint8))


@pytest.mark.scheduled_only
def test_counts_and_indices_may_exceed_32_bits():
    shape = (2**16 + 1, 2**16)
    rows = np.ones(shape[0], np.uint8)
    rows[-1] = 9
    stats = diff(
        np.broadcast_to(np.zeros(shape[1], np.uint8), shape), np.broadcast_to(rows[:, None], shape)
    )
    assert stats.elements == stats.mismatched == 2**32 + 2**16
    assert stats.worst_index == (2**16, 0)


@given(dtypes, shapes.filter(math.prod), generators)
def test_item_reads_the_element_at_an_index(dtype, shape, generator):
    data = generator.bytes(math.prod(shape) * DTYPES[dtype].itemsize)
    position = generator.integers(math.prod(shape))
    parts = decode(dtype, data)[position]
    expected = complex(*parts) if len(parts) == 2 else bool(*parts) if dtype == "bool" else parts[0]
    found = scattered(dtype, shape, data, generator).item(np.unravel_index(position, shape))
    assert repr(found) == repr(expected)


@pytest.mark.parametrize("dtype", [n for n in DTYPES if "float" in n and DTYPES[n].itemsize <= 2])
def test_every_value_of_a_small_float_is_decoded(dtype):
    itemsize = DTYPES[dtype].itemsize
    data = np.arange(256**itemsize).astype(f"u{itemsize}").tobytes()
    view = flat(dtype, data)
    found = [repr(view.item((i,))) for i in range(256**itemsize)]
    assert found == [repr(value) for (value,) in decode(dtype, data)]


def test_a_negative_index_counts_from_the_end():
    assert TensorView.of(np.arange(6).reshape(2, 3)).item((-1, -3)) == 3


@pytest.mark.parametrize("index", [(2, 0), (0, 3), (0, -4), (0,), (0, 0, 0)])
def test_an_index_outside_the_shape_is_refused(index):
    with pytest.raises(UsageError, match=r"not within the shape \(2, 3\)"):
        TensorView.of(np.zeros((2, 3))).item(index)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_arrays_and_scalars_are_viewed_as_they_are(dtype):
    array = np.arange(1, 25).reshape(2, 3, 4).astype(getattr(ml_dtypes, dtype, dtype))
    layouts = [
        array,
        array.T,
        array[::-1, 1:, ::2],
        array[:1].T,
        array[:, :0],
        np.broadcast_to(array[0, 0], (5, 4)),
        array[1, 2, 3],
    ]
    for x in layouts:
        view = TensorView.of(x)
        assert (view.dtype, view.shape) == (dtype, x.shape)
        assert digest(x) == reference_digest(dtype, x.shape, np.ascontiguousarray(x).tobytes())


@pytest.mark.parametrize("code", ["i2", "u8", "f2", "f4", "f8", "c8", "c16"])
def test_big_endian_arrays_equal_their_little_endian_twins_bit_for_bit(code):
    little = np.frombuffer(np.random.default_rng(0).bytes(1 << 16), f"<{code}")
    assert diff(little, little.byteswap().view(f">{code}")).identical


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.array(["a"]), "'str32' is not supported"),
        (np.array([None]), "'object' is not supported"),
        (np.zeros(1, "V2"), "'void16' is not supported"),
        (np.zeros(1, "M8[s]"), "is not supported"),
        (np.zeros(1, ml_dtypes.int4), "'int4' is not supported"),
        (np.ma.array([1.0], mask=[True]), "mask would be ignored"),
        ([1.0], "not a list"),
        (b"ab", "not a bytes"),
    ],
)
def test_what_is_not_a_tensor_of_numbers_is_refused(x, message):
    with pytest.raises(UsageError, match=message):
        digest(x)
