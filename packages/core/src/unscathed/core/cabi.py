"""The digest through ctypes, for jobs whose Python cannot load the native module."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Sequence

import unscathed.core
from unscathed.core.dtypes import DTYPES
from unscathed.core.errors import UnscathedError, UsageError

__all__ = ["digest_memory"]

_LIBRARY = "libunscathed.1.so"
_OK, _BAD_ARGUMENT = 0, 1
_REPLY_BYTES = 512


def digest_memory(
    address: int,
    dtype: str,
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
    threads: int = 1,
) -> str:
    """Return what `unscathed.core.digest` would for the tensor whose first element is at `address`.

    Strides are in bytes, and row-major by default. Nothing can check an address, so the caller
    must keep the memory alive and on the CPU. The GIL is released meanwhile.
    """
    # ctypes would wrap a number that is too large, and digest something else without a word.
    if not 0 <= address < 2**64:
        raise UsageError(f"address={address} is not a 64-bit address.")
    if dtype not in DTYPES:
        raise UsageError(f"The dtype {dtype!r} is not supported. Use one of: {', '.join(DTYPES)}.")
    if not 1 <= threads < 2**31:
        raise UsageError(f"threads={threads} is not a thread count. Use 1 or more.")
    if strides is not None and len(strides) != len(shape):
        raise UsageError(f"shape={tuple(shape)} needs one stride for each axis, not {strides}.")
    reply = ctypes.create_string_buffer(_REPLY_BYTES)
    status = _unscathed_digest()(
        address,
        dtype.encode(),
        len(shape),
        _int64_array("shape", shape),
        None if strides is None else _int64_array("strides", strides),
        threads,
        reply,
        _REPLY_BYTES,
    )
    text = reply.value.decode(errors="replace")
    if status == _OK:
        return text
    if status == _BAD_ARGUMENT:
        raise UsageError(text)
    raise UnscathedError(f"Could not digest {dtype}{list(shape)}: {text}")


def _int64_array(name: str, numbers: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    array = (ctypes.c_int64 * len(numbers))(*numbers)
    if array[:] != list(numbers):
        raise UsageError(f"{name}={tuple(numbers)} overflows 64 bits.")
    return array


@functools.lru_cache(maxsize=None)  # noqa: UP033 (a job's Python may predate functools.cache)
def _unscathed_digest() -> Callable[..., int]:
    function = ctypes.CDLL(_library_path()).unscathed_digest
    int64s = ctypes.POINTER(ctypes.c_int64)
    text, size = ctypes.c_char_p, ctypes.c_size_t
    function.argtypes = [ctypes.c_void_p, text, size, int64s, int64s, ctypes.c_int, text, size]
    function.restype = ctypes.c_int
    return function


def _library_path() -> str:
    # An editable install keeps the sources and the built files in different folders.
    folders = list(unscathed.core.__path__)
    for folder in folders:
        path = os.path.join(folder, _LIBRARY)
        if os.path.isfile(path):
            return path
    raise UnscathedError(
        f"{_LIBRARY} is not in {' or '.join(folders)}. Install unscathed with pip, which builds it."
    )
