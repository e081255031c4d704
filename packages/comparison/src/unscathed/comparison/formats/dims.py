"""The `dims` of an SGLang dump, such as `t[cp:zigzag,sp] 1 h[tp] # ep:replicated`."""

import functools
import re
from typing import NamedTuple

from unscathed.comparison.formats.shards import Unjoinable

_DIM = re.compile(r"\s*(\w+|\([\w\s*]+\))(?:\[([^\]]*)\])?(?=\s|$)")
_QUALIFIERS = {"zigzag", "natural", "partial", "sharded"}
_LENGTH_LIMIT = 1000


class Split(NamedTuple):
    """The ranks of the parallel axis `over` each hold part of the tensor's axis `axis`."""

    over: str
    axis: int
    dim: str
    zigzag: bool
    partial: bool


class Dims(NamedTuple):
    axes: int
    splits: tuple[Split, ...]
    replicated: tuple[str, ...]


@functools.lru_cache(maxsize=256)
def parse_dims(text: str) -> Dims:
    def refuse(cause: str) -> Unjoinable:
        return Unjoinable(f"its dims, {text[:100]!r}, {cause}")

    if len(text) > _LENGTH_LIMIT:
        raise refuse(f"are over {_LENGTH_LIMIT:,} characters long")
    shape, _, remarks = text.partition("#")
    splits, count, at = [], 0, 0
    while shape[at:].strip():
        if not (dim := _DIM.match(shape, at)):
            raise refuse(f"cannot be read from {shape[at:].strip()[:20]!r} on")
        for modifier in dim[2].split(",") if dim[2] else ():
            over, *qualifiers = (word.strip() for word in re.split("[:+]", modifier))
            if unknown := set(qualifiers) - _QUALIFIERS:
                raise refuse(f"have the unknown qualifier {min(unknown)!r}")
            zigzag, partial = "zigzag" in qualifiers, "partial" in qualifiers
            splits.append(Split(over, count, dim[1], zigzag, partial))
        count, at = count + 1, dim.end()
    if len({split.over for split in splits}) < len(splits):
        raise refuse("split over one axis twice")
    replicated = []
    for remark in remarks.split():
        if remark.endswith(":replicated"):
            replicated.append(remark.removesuffix(":replicated"))
        elif not remark.startswith("dp:="):
            raise refuse(f"have the unknown remark {remark!r}")
    return Dims(count, tuple(splits), tuple(replicated))
