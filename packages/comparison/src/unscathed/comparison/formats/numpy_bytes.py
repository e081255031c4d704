"""Arrays that are compared as bytes: strings, times, records and long doubles.

Equal arrays must give equal bytes, whatever their memory order, byte order and padding.
"""

from typing import Any

import numpy

from unscathed.comparison.formats import limits
from unscathed.comparison.formats.contents import Value
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.sources import Span
from unscathed.comparison.formats.tensor import Shape

# On x86, a long double is 80 bits, and then whatever was in memory.
_IS_X86 = numpy.finfo(numpy.longdouble).nmant == 63
_X86_BYTES = 10


def as_value(span: Span, dtype: Any, shape: Shape, strides: Shape) -> Value:
    """The array whose data is all of `span`. Strides are in elements."""
    if dtype.hasobject:
        raise Damaged("is damaged: an array of objects has bytes for its data")
    if (size := numpy.prod(shape, dtype=object) * dtype.itemsize) != span.size:
        raise Damaged(f"is damaged: an array of {size:,} bytes has {span.size:,} of data")
    packed, data = _packed(dtype), span.memory()
    kind = f"{packed.descr if packed.names else packed.str}{list(shape)}"
    if span.size:
        steps = [stride * dtype.itemsize for stride in strides]
        array = numpy.ndarray(shape, dtype, data, strides=steps)
        limits.COMPRESSED.require(array.size * packed.itemsize, span.size)
        if packed != dtype or packed.kind in "Vfc" or not array.flags.c_contiguous:
            copy = numpy.zeros(shape, packed)
            copy[...] = array
            _clear_padding(copy)
            data = copy.reshape(-1).view(numpy.uint8).data if copy.nbytes else memoryview(b"")
    if packed.kind == "U" and not shape:
        return Value.of(str(data, "utf-32-le", "surrogatepass").rstrip("\0"))
    return Value.of_bytes(kind, data)


def _packed(dtype: Any) -> Any:
    """The dtype made little-endian, with no gaps between its fields."""
    if dtype.names:
        return numpy.dtype([(name, _packed(dtype[name])) for name in dtype.names])
    if dtype.subdtype:
        return numpy.dtype((_packed(dtype.base), dtype.shape))
    return dtype.newbyteorder("<")


def _clear_padding(array: Any) -> None:
    for name in array.dtype.names or ():
        _clear_padding(array[name])
    if array.dtype.type is numpy.clongdouble:
        _clear_padding(array.real)
        _clear_padding(array.imag)
    elif array.dtype.type is numpy.longdouble and _IS_X86:
        octets = array[..., None].view(numpy.uint8)
        # x86 sets a number's leading bit if it has an exponent. Other machines use all 128 bits.
        has_exponent = (octets[..., 8] | octets[..., 9] & 0x7F) > 0
        if numpy.array_equal(has_exponent, octets[..., 7] >= 0x80):
            octets[..., _X86_BYTES:] = 0
