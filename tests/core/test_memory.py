import itertools
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.core_tensors import dtypes, generators, on_every_path, shapes
from support.exact_reference import part_dtype
from unscathed.core import TensorView, UsageError, diff, digest
from unscathed.core.dtypes import DTYPES
from unscathed.core.memory import element_bytes, join, map_file, require_exact_cover


def cut_up(generator, origin, shape, depth=4):
    """Boxes that tile a shape. Each half is cut in its own way, so they form no grid."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if not depth or not axes:
        return [(origin, shape)]
    axis = generator.choice(axes)
    at, boxes = int(generator.integers(1, shape[axis])), []
    for start, size in ((0, at), (at, shape[axis] - at)):
        part = [list(origin), list(shape)]
        part[0][axis] += start
        part[1][axis] = size
        boxes += cut_up(generator, *part, depth - int(generator.integers(1, depth + 1)))
    return boxes


def tiles_of(generator, dtype, elements):
    """Copies of parts of `elements`, whose last axis holds each element's bytes."""
    shape, tiles = elements.shape[:-1], []
    for origin, sizes in cut_up(generator, [0] * len(shape), list(shape)):
        box = elements[tuple(slice(at, at + n) for at, n in zip(origin, sizes, strict=True))]
        tiles.append((origin, TensorView(b"\0" + box.tobytes(), dtype, sizes, offset=1)))
    return [tiles[at] for at in generator.permutation(len(tiles))]


@given(dtypes, shapes, generators)
def test_a_joined_view_equals_the_whole(dtype, shape, generator):
    elements = generator.integers(256, size=(*shape, DTYPES[dtype].itemsize), dtype=np.uint8)
    elements &= 1 if dtype == "bool" else 255
    whole = TensorView(elements.tobytes(), dtype, shape)
    joined = join(dtype, shape, tiles_of(generator, dtype, elements))
    assert on_every_path(lambda: digest(joined)) == digest(whole)
    assert diff(whole, joined).identical
    assert element_bytes(joined, 0, int(np.prod(shape))) == elements.tobytes()


def test_threads_find_the_one_difference_in_a_large_joined_view():
    generator = np.random.default_rng(0)
    whole = generator.random((1500, 1400), np.float32)
    other = whole.copy()
    other[1234, 987] += 1
    tiles = tiles_of(generator, "float32", other.view(np.uint8).reshape(1500, 1400, 4))
    joined = join("float32", whole.shape, tiles)
    stats = diff(whole, joined)
    assert (stats.mismatched, stats.worst_index) == (1, (1234, 987))
    assert joined.item((1234, 987)) == other[1234, 987]
    assert digest(joined) == digest(other)


@pytest.mark.parametrize("wide", ["float32", "float64"])
@pytest.mark.parametrize("narrow", [n for n in DTYPES if "float" in n and DTYPES[n].itemsize < 4])
def test_every_narrow_float_widens_to_its_value(narrow, wide):
    size = DTYPES[narrow].itemsize
    data = np.arange(256**size, dtype=f"u{size}").tobytes()
    with np.errstate(invalid="ignore"):
        expected = np.frombuffer(data, part_dtype(narrow)).astype(wide)
    joined = join(wide, [256**size], [([0], TensorView(data, narrow, [256**size]))])
    found = np.frombuffer(element_bytes(joined, 0, 256**size), wide)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("wide", ["int64", "float64"])
@pytest.mark.parametrize("narrow", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_integers_widen_to_their_values(narrow, wide):
    ends = np.array([np.iinfo(narrow).min, 0, 1, np.iinfo(narrow).max], narrow)
    assert digest(join(wide, [4], [([0], TensorView.of(ends))])) == digest(ends.astype(wide))


@given(generators, st.lists(st.integers(1, 4), min_size=1, max_size=3), st.booleans())
def test_a_cover_is_exact_just_if_each_element_is_in_one_box(generator, shape, spoil):
    boxes = cut_up(generator, [0] * len(shape), shape)
    for _ in range(2 * spoil):
        box = boxes[generator.integers(len(boxes))]
        moved = [[max(0, n + int(generator.integers(-1, 2))) for n in numbers] for numbers in box]
        boxes[boxes.index(box)] = tuple(moved)
    covered = sorted(
        at
        for origin, sizes in boxes
        for at in itertools.product(*(range(a, a + n) for a, n in zip(origin, sizes, strict=True)))
    )
    if covered == list(itertools.product(*map(range, shape))):
        require_exact_cover(shape, boxes)
    else:
        with pytest.raises(UsageError, match="overlap or leave a gap"):
            require_exact_cover(shape, boxes)


def test_a_tile_is_never_narrowed():
    with pytest.raises((UsageError, ValueError), match="float64"):
        join("float32", [2], [([0], TensorView.of(np.zeros(2)))])


def test_a_mapping_outlives_its_descriptor_and_is_read_only(tmp_path):
    (tmp_path / "data").write_bytes(b"0123456789")
    descriptor = os.open(tmp_path / "data", os.O_RDONLY)
    memory = map_file(descriptor, 10)
    os.close(descriptor)
    assert (bytes(memory), memory.readonly) == (b"0123456789", True)
    with pytest.raises(OSError, match="Bad file descriptor"):
        map_file(descriptor, 10)
