"""NumPy's dtypes, and its arrays and scalars as pickles hold them."""

import math
import re
from collections.abc import Callable
from typing import Any

from unscathed.comparison.formats import arithmetic
from unscathed.comparison.formats.contents import Value
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.flatten import ITSELF, Elements, Fields, Node
from unscathed.comparison.formats.pickles import Call, Global
from unscathed.comparison.formats.sources import Span
from unscathed.comparison.formats.tensor import Shape, Tensor, counts, stored
from unscathed.core.dtypes import DTYPES

_KINDS = {"f": "float", "c": "complex", "i": "int", "u": "uint"}
_ARRAY = "numpy.core.multiarray._reconstruct"


def dtype_of(code: str) -> str | None:
    """Our name for a code such as `<f4`, if it is a number that we can compare."""
    if not (match := re.fullmatch(r"[<>|=]?([bfciu])([0-9]{1,2})", code)):
        return code if code in DTYPES else None
    kind, size = match.groups()
    name = "bool" if (kind, size) == ("b", "1") else f"{_KINDS.get(kind)}{8 * int(size)}"
    return name if name in DTYPES else None


def array(span: Span, code: str, shape: Shape, fortran: bool) -> Tensor | Value:
    """The array whose data is all of `span`. Strings and records are compared as bytes."""
    if (dtype := dtype_of(code)) is None:
        if code.startswith("<U") and not shape:
            return Value.of(str(span.memory(), "utf-32-le", "surrogatepass").rstrip("\0"))
        order = " in Fortran order" if fortran else ""
        return Value.of_bytes(f"{code}{list(shape)}{order}", span.memory())
    strides = [math.prod(shape[:axis]) for axis in range(len(shape))] if fortran else None
    tensor = stored(span, dtype, shape, strides if all(shape) else None)
    if tensor.size != span.size:
        raise Damaged(f"is damaged: an array of {tensor.size:,} bytes has {span.size:,} of data")
    return arithmetic.byte_swapped(tensor) if code.startswith(">") else tensor


def rebuild(call: Call, data_of: Callable[[Any], Span]) -> Node | None:
    """What `call` makes, if it is one of NumPy's."""
    if call.name == "numpy.core.multiarray.scalar":
        dtype, data = call.arguments
        found = _array(data_of, dtype, (), False, data)
        return Value.of(found.view().item(())) if isinstance(found, Tensor) else found
    if call.name == "numpy.core.numeric._frombuffer" and len(call.arguments) == 4:
        data, dtype, shape, order = call.arguments
        return _array(data_of, dtype, shape, order == "F", data)
    if call.name == _ARRAY:
        shape, dtype, fortran, data = call.state[-4:]
        return _array(data_of, dtype, shape, bool(fortran), data)
    if call.name == "numpy.dtype" and dtype_of(_code(call)):
        return Value("name", f"numpy.{dtype_of(_code(call))}")
    return None


def _array(
    data_of: Callable[[Any], Span], dtype: Call, shape: Any, fortran: bool, data: Any
) -> Node:
    shape, code = counts(shape), _code(dtype)
    if type(data) is list:
        if len(shape) > 1:
            return Fields([("shape", shape), (ITSELF, data)])
        return Elements(data) if shape else Fields([(ITSELF, data[0])])
    found = array(data_of(data), code, shape, fortran)
    return Fields([("dtype", dtype), (ITSELF, found)]) if "V" in code else found


def _code(dtype: Call) -> str:
    kind = dtype.arguments[0]
    if type(kind) is Global:
        return kind.name.removeprefix("ml_dtypes.")
    return "".join([dtype.state[1], kind, _time_unit(dtype) if kind in ("m8", "M8") else ""])


def _time_unit(dtype: Call) -> str:
    """Such as `[25s]`, as an npy header has it."""
    unit, multiple, *_ = dtype.state[8][1]
    name = unit.decode() if type(unit) is bytes else str.__str__(unit.arguments[0])
    return "" if name == "generic" else f"[{multiple:d}{name}]".replace(f"[1{name}", f"[{name}")
