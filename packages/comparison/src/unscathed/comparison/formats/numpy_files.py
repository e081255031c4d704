"""npy and npz files."""

import ast
import math
import re
import struct
import warnings
from typing import Any

from unscathed.comparison.formats import limits, numpy_arrays, pickles
from unscathed.comparison.formats.contents import Contents, Entry, in_format
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.pickled_objects import entries_of
from unscathed.comparison.formats.sources import Span
from unscathed.comparison.formats.tensor import counts
from unscathed.comparison.formats.zips import Zip

MAGIC = b"\x93NUMPY"

# NumPy's own limit.
_HEADER_LIMIT = 10_000


def read_npz(archive: Zip, size: int) -> Contents:
    contents = in_format("numpy", [])
    for name in archive.names:
        member = read_npy(archive.member(name), size, name.removesuffix(".npy"))
        contents.entries += member.entries
        contents.warnings += member.warnings
    return contents


def read_npy(span: Span, size: int, name: str = "") -> Contents:
    """Read one array. `size` is that of the file, in which `span` may be compressed."""
    path = span.source.path
    header, start = _header(span)
    descr, fortran, shape = header["descr"], header["fortran_order"], counts(header["shape"])
    code, notes = descr if type(descr) is str else repr(descr), []
    if code[1:] == "V2":
        code = "bfloat16"
        notes.append(f"{path} has 2-byte elements of no type, which were read as bfloat16.")
    data = span.part(start, span.size - start, "its data")
    if code == "|O" or "'|O'" in code:
        limits.PICKLE.require(data.size, size)
        entries = entries_of(pickles.load_whole(data.memory()), path, data.size, name)
        return in_format("numpy", entries)
    axes = numpy_arrays.axes_in_memory(shape, bool(fortran))
    if numpy_arrays.dtype_of(code) is None:
        data.part(0, math.prod(shape) * _dtype(descr).itemsize, "its data")
    found = numpy_arrays.array(data, code, shape, axes, lambda: _dtype(descr))
    return Contents([Entry(name, found)], warnings=notes, formats={"": "numpy"})


def _dtype(descr: Any) -> Any:
    from numpy.lib.format import descr_to_dtype

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return descr_to_dtype(descr)


def _header(span: Span) -> tuple[Any, int]:
    """The header's dict, and where the data starts."""
    head = span.head(_HEADER_LIMIT + 12)
    span.part(0, 12, "its npy header")
    if not head.startswith(MAGIC) or head[6] not in (1, 2, 3):
        raise Damaged("is damaged: it lacks an npy header of version 1, 2 or 3")
    length = struct.Struct("<H" if head[6] == 1 else "<I")
    start, (size,) = 8 + length.size, length.unpack_from(head, 8)
    if size > _HEADER_LIMIT:
        raise Damaged(f"has an npy header of {size:,} bytes; the limit is {_HEADER_LIMIT:,}")
    span.part(start, size, "its npy header")
    text = head[start : start + size].decode("utf-8" if head[6] == 3 else "latin-1")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Python 2 wrote sizes such as 3L.
            return ast.literal_eval(re.sub(r"(?<=[0-9])L(?=[,)])", "", text)), start + size
    except (SyntaxError, ValueError, MemoryError):
        raise Damaged("is damaged: its npy header is not a plain dict") from None
