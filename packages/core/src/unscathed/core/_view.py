"""Tensors as the native code sees them: a dtype, a shape and strides over someone else's memory.

NumPy and torch are never imported here. Whoever passes one of their objects has done that.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Sequence
from typing import Any

from unscathed.core import _native
from unscathed.core.errors import UsageError


class TensorView:
    """A tensor inside a contiguous buffer, such as bytes, an mmap or a memoryview.

    Elements are little-endian, at any alignment. `offset` locates the first one. `strides` are
    row-major by default, and may be zero or negative. Both are in bytes, and every element must lie
    inside the buffer. Nothing is copied, and the buffer cannot be closed while the view lives.
    """

    __slots__ = ("_storage", "_storage_extent", "_view")

    def __init__(
        self,
        buffer: object,
        dtype: str,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        offset: int = 0,
    ) -> None:
        try:
            self._view = _native.view_of_buffer(buffer, dtype, shape, strides, offset)
        except UsageError:
            raise
        except (TypeError, ValueError, BufferError) as error:
            raise UsageError(
                f"Cannot view a {type(buffer).__name__} with {dtype=}, {shape=}, {strides=} and "
                f"{offset=}. It takes an open, contiguous buffer, a dtype's name and 64-bit ints."
            ) from error
        self._storage: Any = None
        self._storage_extent = (0, 0)

    @staticmethod
    def of(x: object) -> TensorView:
        """View a NumPy array, a NumPy scalar or a torch tensor. A TensorView is returned as it is.

        Memory is shared, except for big-endian arrays, and for tensors that are off the CPU or
        lazily conjugated or negated.
        """
        if isinstance(x, TensorView):
            return x
        numpy = sys.modules.get("numpy")
        if numpy is not None and isinstance(x, (numpy.ndarray, numpy.generic)):
            return _wrap(_view_of_array(x, numpy))
        if hasattr(x, "untyped_storage"):
            return _wrap(*_view_of_tensor(x))
        raise UsageError(
            f"Expected a NumPy array, a torch tensor or a TensorView, not a {type(x).__name__}."
        )

    @property
    def dtype(self) -> str:
        return self._view.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    def item(self, index: Sequence[int]) -> bool | int | float | complex:
        """Return one element. `index` has an entry for each axis, like `DiffStats.worst_index`."""
        shape = self.shape
        if len(index) != len(shape) or not all(
            -size <= at < size for at, size in zip(index, shape, strict=True)
        ):
            raise UsageError(f"The index {tuple(index)} is not within the shape {shape}.")
        position = 0
        for at, size in zip(index, shape, strict=True):
            position = position * size + operator.index(at) % size
        number = self._checked().item(position)
        return bool(number) if self.dtype == "bool" else number

    def __repr__(self) -> str:
        return f"<TensorView {self.dtype}{list(self.shape)}>"

    def _checked(self) -> _native.View:
        """Return the native view, which is valid only while this object lives."""
        # Unlike a buffer, a torch storage can be resized while held. FSDP does so to free it.
        if self._storage is not None and _extent(self._storage) != self._storage_extent:
            raise UsageError("The tensor's storage has moved since it was viewed. View it again.")
        return self._view


def _wrap(view: _native.View, storage: Any = None) -> TensorView:
    wrapped = TensorView.__new__(TensorView)
    wrapped._view = view
    wrapped._storage = storage
    wrapped._storage_extent = (0, 0) if storage is None else _extent(storage)
    return wrapped


def _extent(storage: Any) -> tuple[int, int]:
    return storage.data_ptr(), storage.nbytes()


def _view_of_array(array: Any, numpy: Any) -> _native.View:
    if type(array) is not numpy.ndarray:
        if isinstance(array, numpy.ma.MaskedArray):
            raise UsageError("A masked array's mask would be ignored. Pass its .filled() instead.")
        array = numpy.asarray(array)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return _native.view_of_array(array, _numpy_name(array.dtype))


@functools.lru_cache(maxsize=64)
def _numpy_name(dtype: Any) -> str:
    """A dtype's name, cached since NumPy takes longer to spell it than a small digest takes."""
    return str(dtype.name)


def _view_of_tensor(tensor: Any) -> tuple[_native.View, Any]:
    _refuse_without_plain_memory(tensor)
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    try:
        storage = tensor.untyped_storage()
        address, size = _extent(storage)
    except RuntimeError as error:
        raise UsageError(f"The tensor has no memory of its own to read: {error}") from error
    itemsize = tensor.element_size()
    view = _native.view_of_address(
        address,
        size,
        str(tensor.dtype).removeprefix("torch."),
        tensor.shape,
        [stride * itemsize for stride in tensor.stride()],
        tensor.storage_offset() * itemsize,
    )
    return view, storage


def _refuse_without_plain_memory(tensor: Any) -> None:
    if tensor.is_meta:
        raise UsageError("A meta tensor has no values. Pass one that is on a real device.")
    if tensor.is_quantized:
        raise UsageError("A quantised tensor is not supported. Pass its .dequantize().")
    if tensor.is_nested:
        raise UsageError("A nested tensor has no single shape. Pass each part of its .unbind().")
    if str(tensor.layout) != "torch.strided":
        raise UsageError(f"The layout {tensor.layout} is not supported. Pass its .to_dense().")
    if tensor._python_dispatch:
        raise UsageError(
            f"A {type(tensor).__name__} computes its values rather than storing them. "
            "Pass a plain tensor, such as a DTensor's .to_local() or .full_tensor()."
        )
