"""Reading tensors where they lie: in a mapped file, or spread over many as shards."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product

from unscathed.core import _native
from unscathed.core._view import TensorView, _wrap
from unscathed.core.errors import UsageError

_SPLIT_AXES_LIMIT = 8

Box = tuple[Sequence[int], Sequence[int]]
"""An origin and a shape."""


def map_file(descriptor: int, size: int) -> memoryview:
    """Map a file read-only. The mapping outlives the descriptor. Raises OSError."""
    return memoryview(_native.Mapping(descriptor, size))


def join(
    dtype: str, shape: Sequence[int], tiles: Sequence[tuple[Sequence[int], TensorView]]
) -> TensorView:
    """One view of tiles, each given after its origin. Nothing is copied.

    A tile of a narrower dtype is widened as it is read. The tiles must view buffers or arrays,
    since a torch tensor's storage could move unnoticed.
    """
    require_exact_cover(shape, [(origin, tile.shape) for origin, tile in tiles])
    views = tuple(tile._checked() for _, tile in tiles)
    return _wrap(_native.view_of_tiles(dtype, shape, views, [origin for origin, _ in tiles]))


def element_bytes(view: TensorView, first: int, count: int) -> bytes:
    """A copy of `count` elements, from a position in row-major order."""
    return view._checked().element_bytes(first, count)


def require_exact_cover(shape: Sequence[int], boxes: Iterable[Box]) -> None:
    """Raises UsageError unless each element of `shape` is in exactly one box."""
    boxes = [(origin, sizes) for origin, sizes in boxes if all(sizes)]
    if any(len(origin) != len(shape) or len(sizes) != len(shape) for origin, sizes in boxes):
        raise UsageError(f"a part has another number of axes than the shape {list(shape)}")
    split = [
        axis
        for axis, size in enumerate(shape)
        if any((origin[axis], sizes[axis]) != (0, size) for origin, sizes in boxes)
    ]
    if len(split) > _SPLIT_AXES_LIMIT:
        raise UsageError(f"it is split along more than {_SPLIT_AXES_LIMIT} axes")
    # A sum of boxes is fixed by its corners, counted with alternating signs. So the parts equal
    # the whole just if their corners cancel its own, which takes linear time to see.
    corners: Counter[tuple[int, ...]] = Counter()
    whole = [(-1, ([0] * len(shape), shape))] if all(shape) else []
    for weight, (origin, sizes) in [*whole, *((1, box) for box in boxes)]:
        for far in product((0, 1), repeat=len(split)):
            corner = tuple(origin[a] + f * sizes[a] for a, f in zip(split, far, strict=True))
            corners[corner] += weight * (-1) ** sum(far)
    if any(corners.values()):
        raise UsageError(f"its parts overlap or leave a gap in the shape {list(shape)}")
