"""NumPy's dtypes, and its arrays and scalars as pickles hold them."""

import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from unscathed.comparison.formats import arithmetic, format_1
from unscathed.comparison.formats.contents import Value
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.flatten import ITSELF, Elements, Fields, Node
from unscathed.comparison.formats.pickles import Call, Global, as_dict
from unscathed.comparison.formats.sources import Span
from unscathed.comparison.formats.tensor import Shape, Tensor, counts, stored
from unscathed.core.dtypes import DTYPES

_KINDS = {"f": "float", "c": "complex", "i": "int", "u": "uint"}
_ARRAY = "numpy.core.multiarray._reconstruct"
_FIELDS_LIMIT = 100_000


def dtype_of(code: str) -> str | None:
    """Our name for a code such as `<f4`, if it is a number that we can compare."""
    if not (match := re.fullmatch(r"[<>|=]?([bfciu])([0-9]{1,2})", code)):
        return code if code in DTYPES else None
    kind, size = match.groups()
    # That is how ml_dtypes writes it.
    if (kind, size) == ("f", "1"):
        return "float8_e5m2"
    name = "bool" if (kind, size) == ("b", "1") else f"{_KINDS.get(kind)}{8 * int(size)}"
    return name if name in DTYPES else None


def axes_in_memory(shape: Shape, fortran: bool) -> Sequence[int]:
    """The axes, from that with the longest stride to that with the shortest."""
    return range(len(shape))[:: -1 if fortran else 1]


def array(
    span: Span, code: str, shape: Shape, axes: Sequence[int], dtype: Callable[[], Any]
) -> Tensor | Value:
    """The array whose data is all of `span`. `dtype` gives NumPy's, if `code` is no number's."""
    if sorted(axes) != list(range(len(shape))):
        raise Damaged("is damaged: an array's order of axes does not fit its shape")
    sizes = [shape[axis] for axis in axes]
    strides = tuple(math.prod(sizes[axes.index(axis) + 1 :]) for axis in range(len(shape)))
    if (name := dtype_of(code)) is None:
        if format_1.is_wanted() and (shape or not code.startswith("<U")):
            order = " in Fortran order" if list(axes) != sorted(axes) else ""
            return Value.of_bytes(f"{code}{list(shape)}{order}", span.memory())
        from unscathed.comparison.formats.numpy_bytes import as_value

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return as_value(span, dtype(), shape, strides)
    tensor = stored(span, name, shape, strides if all(shape) else None)
    if tensor.size != span.size:
        raise Damaged(f"is damaged: an array of {tensor.size:,} bytes has {span.size:,} of data")
    return arithmetic.byte_swapped(tensor) if code.startswith(">") else tensor


def rebuild(call: Call, data_of: Callable[[Any], Span]) -> Node | None:
    """What `call` makes, if it is one of NumPy's."""
    if call.name == "numpy.core.multiarray.scalar":
        dtype, data = call.arguments
        if getattr(data, "name", "") == _ARRAY:
            # A record that holds objects comes as an array with no axes.
            return Fields([(ITSELF, data)])
        found = _array(data_of, dtype, (), (), data)
        return Value.of(found.view().item(())) if isinstance(found, Tensor) else found
    if call.name == "numpy.core.numeric._frombuffer":
        data, dtype, shape, order, *permutation = call.arguments
        if not permutation:
            return _array(data_of, dtype, shape, axes_in_memory(shape, order == "F"), data)
        if format_1.is_wanted():
            return None
        # The shape is given in the order of memory, with the axes that transpose it back.
        back = counts(permutation[0])
        axes = [back.index(axis) for axis in range(len(shape))]
        return _array(data_of, dtype, [shape[axis] for axis in back], axes, data)
    if call.name == _ARRAY:
        shape, dtype, fortran, data = call.state[-4:]
        return _array(data_of, dtype, shape, axes_in_memory(shape, bool(fortran)), data)
    if call.name == "numpy.dtype" and dtype_of(_code(call)):
        return Value("name", f"numpy.{dtype_of(_code(call))}")
    return None


def _array(
    data_of: Callable[[Any], Span], dtype: Call, shape: Any, axes: Sequence[int], data: Any
) -> Node:
    shape = counts(shape)
    # Objects and strings of any length come as a list, in row-major order.
    if type(data) is list:
        if len(shape) > 1:
            return Fields([("shape", shape), (ITSELF, data)])
        return Elements(data) if shape else Fields([(ITSELF, data[0])])
    code = _code(dtype)
    found = array(data_of(data), code, shape, axes, lambda: _dtype(dtype, itertools.count()))
    if "V" in code and format_1.is_wanted():
        return Fields([("dtype", dtype), (ITSELF, found)])
    # NumPy knows nothing of other types from ml_dtypes, so their bytes go with their name.
    is_foreign = type(dtype.arguments[0]) is Global and not code.startswith("numpy.")
    if is_foreign and isinstance(found, Value) and not format_1.is_wanted():
        return Value(f"{code}{list(shape)}", found.text, found.known_digest)
    return found


def _dtype(call: Call, made: Iterator[int]) -> Any:
    """NumPy's dtype, built from names and numbers alone. `made` counts its parts."""
    import numpy

    if next(made) > _FIELDS_LIMIT:
        raise Damaged(f"has a record of over {_FIELDS_LIMIT:,} fields, which is the limit")
    _, _, subarray, names, fields, itemsize = call.state[:6]
    if subarray:
        return numpy.dtype((_dtype(subarray[0], made), counts(subarray[1])))
    if names is not None:
        places = as_dict(fields).by_name()
        layout: Any = {
            "names": list(map(str.__str__, names)),
            "formats": [_dtype(places[name][0], made) for name in names],
            "offsets": [counts([places[name][1]])[0] for name in names],
            "itemsize": counts([itemsize])[0],
        }
        return numpy.dtype(layout)
    is_named = type(call.arguments[0]) is Global
    return numpy.dtype(f"V{itemsize:d}" if is_named else _code(call))


def _code(dtype: Call) -> str:
    kind = dtype.arguments[0]
    if type(kind) is Global:
        return kind.name.removeprefix("ml_dtypes.")
    return "".join([dtype.state[1], kind, _time_unit(dtype) if kind in ("m8", "M8") else ""])


def _time_unit(dtype: Call) -> str:
    """The unit of a time dtype as an npy header has it, such as `[25s]`."""
    unit, multiple, *_ = dtype.state[8][1]
    name = unit.decode() if type(unit) is bytes else str.__str__(unit.arguments[0])
    return "" if name == "generic" else f"[{multiple:d}{name}]".replace(f"[1{name}", f"[{name}")
