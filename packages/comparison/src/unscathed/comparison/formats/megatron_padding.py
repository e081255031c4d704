"""The padding in the buckets of Megatron's distributed optimizer, in its `dp_reshardable` format.

Each parameter starts at a multiple of 64 elements, and the gap before it is saved as a chunk of
uninitialised memory. Nothing in the checkpoint marks those chunks, so their place must.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from unscathed.comparison.formats.sources import Computed
from unscathed.comparison.formats.tensor import Tensor, stored

_BUCKET = re.compile(
    r"(^|\.)distributed\.dp_group_idx_\d+\.gbuf_idx_\d+\.dtype_.*\.bucket_idx_\d+\."
)
_ALIGNMENT = 64


class Chunk(NamedTuple):
    start: int
    end: int
    # That which wrote it.
    rank: str


def is_bucket(name: str) -> bool:
    return bool(_BUCKET.search(name))


def padding_among(chunks: Sequence[Chunk]) -> set[int]:
    """Where the chunks of one bucket start that are padding."""
    padding = set[int]()
    for before, chunk in itertools.pairwise(sorted(chunks)):
        # A rank's first chunk may start anywhere, as the rest of the last rank's parameter.
        if chunk.start % _ALIGNMENT and (chunk.rank == before.rank or before.start in padding):
            if (chunk.end - 1) // _ALIGNMENT != chunk.start // _ALIGNMENT:
                # A parameter that is not aligned: this bucket has no padding.
                return set()
            padding.add(chunk.start)
    return padding


def zeros_like(chunk: Tensor, path: str) -> Tensor:
    zeros = Computed(path, chunk.size, lambda: iter([bytes(chunk.size)]))
    return stored(zeros.whole(), chunk.dtype, chunk.shape)
