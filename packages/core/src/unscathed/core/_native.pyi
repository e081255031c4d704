"""The binding of cpp/. Bad arguments raise UsageError, and `threads=0` means one per CPU."""

from collections.abc import Sequence

SANITIZED: bool

class View:
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    def item(self, position: int, /) -> int | float | complex:
        """The element at a position in logical order."""
    def element_bytes(self, first: int, count: int, /) -> bytes: ...

class Mapping:
    """The first `size` bytes of a file as a read-only buffer. Raises OSError."""

    def __init__(self, descriptor: int, size: int, /) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def view_of_buffer(
    buffer: object, dtype: str, shape: Sequence[int], strides: Sequence[int] | None, offset: int, /
) -> View:
    """A view of a contiguous buffer, which it keeps exported."""

def view_of_array(array: object, dtype: str, /) -> View:
    """A view with the shape and strides that the array exports."""

def view_of_address(
    address: int,
    size: int,
    dtype: str,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    offset: int,
    /,
) -> View:
    """A view of `size` bytes that the caller keeps alive."""

def view_of_tiles(
    dtype: str, shape: Sequence[int], tiles: tuple[View, ...], origins: Sequence[Sequence[int]], /
) -> View:
    """A view of tiles that the caller has checked not to overlap."""

def digest(view: View, threads: int, /) -> str: ...
def diff(
    baseline: View, target: View, rtol_atol: tuple[float, float] | None, threads: int, /
) -> tuple[
    int, int, float, float, float, float, float, tuple[int, ...] | None, int, int, int, int | None
]:
    """The fields of DiffStats, in order."""

def supported_paths() -> list[str]:
    """The SIMD paths that this CPU can run, fastest first."""

def active_path() -> str: ...
def force_path(name: str, /) -> None:
    """Use this SIMD path from now on, in every thread."""
