import math

import numpy as np
import pytest
from hypothesis import given

import unscathed.core
from support.core_tensors import THREADED_BYTES, dtypes, generators, shapes
from support.exact_reference import reference_digest
from unscathed.core import UnscathedError, UsageError, cabi, digest
from unscathed.core.cabi import digest_memory
from unscathed.core.dtypes import DTYPES


@given(dtypes, shapes, generators)
def test_row_major_memory_matches_xxhash(dtype, shape, generator):
    data = generator.integers(256, size=math.prod(shape) * DTYPES[dtype].itemsize, dtype=np.uint8)
    expected = reference_digest(dtype, shape, data.tobytes())
    assert digest_memory(data.ctypes.data, dtype, shape) == expected


@pytest.mark.parametrize("threads", [1, 3])
def test_strided_memory_matches_the_python_module(threads):
    x = np.random.default_rng(0).random((THREADED_BYTES // 8000, 1001))[::-1, 1:].T
    assert digest_memory(x.ctypes.data, "float64", x.shape, x.strides, threads) == digest(x)


def test_an_empty_tensor_needs_no_address():
    assert digest_memory(0, "float32", (0, 3), (12, 4)) == digest(np.zeros((0, 3), np.float32))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"address": 0}, "null address"),
        ({"address": -1}, "not a 64-bit address"),
        ({"dtype": "float"}, "'float' is not supported"),
        ({"dtype": "float32\0x"}, "is not supported"),
        ({"shape": (-1,)}, "negative size"),
        ({"shape": (2**62,)}, "overflows"),
        ({"shape": (2**64 + 1,)}, "overflows"),
        ({"strides": (2**64,)}, "overflows"),
        ({"strides": (4, 4)}, "one stride for each axis"),
        ({"threads": 0}, "threads=0"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    x = np.zeros(2, np.float32)
    with pytest.raises(UsageError, match=message):
        digest_memory(**{"address": x.ctypes.data, "dtype": "float32", "shape": (2,), **change})


def test_the_library_is_found_in_any_folder_of_the_package(monkeypatch, tmp_path):
    path = cabi._library_path()
    monkeypatch.setattr(unscathed.core, "__path__", [str(tmp_path), *unscathed.core.__path__])
    assert cabi._library_path() == path


def test_a_missing_library_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(unscathed.core, "__path__", [str(tmp_path)])
    with pytest.raises(UnscathedError, match="Install unscathed with pip"):
        cabi._library_path()
