"""The element types that can be digested and compared, under their torch names."""

from __future__ import annotations

from dataclasses import dataclass

__all__ = ["DTYPES", "DType"]


@dataclass(frozen=True)
class DType:
    name: str
    itemsize: int
    safetensors: str | None
    """The type's code in a safetensors header, if the format has one."""


DTYPES: dict[str, DType] = {
    dtype.name: dtype
    for dtype in (
        DType("float32", 4, "F32"),
        DType("bfloat16", 2, "BF16"),
        DType("float16", 2, "F16"),
        DType("float64", 8, "F64"),
        DType("float8_e4m3fn", 1, "F8_E4M3"),
        DType("float8_e4m3fnuz", 1, "F8_E4M3FNUZ"),
        DType("float8_e5m2", 1, "F8_E5M2"),
        DType("float8_e5m2fnuz", 1, "F8_E5M2FNUZ"),
        DType("float8_e8m0fnu", 1, "F8_E8M0"),
        DType("complex32", 4, None),
        DType("complex64", 8, "C64"),
        DType("complex128", 16, None),
        DType("int8", 1, "I8"),
        DType("int16", 2, "I16"),
        DType("int32", 4, "I32"),
        DType("int64", 8, "I64"),
        DType("uint8", 1, "U8"),
        DType("uint16", 2, "U16"),
        DType("uint32", 4, "U32"),
        DType("uint64", 8, "U64"),
        DType("bool", 1, "BOOL"),
    )
}
