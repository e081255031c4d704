"""Naming the first of the values that differ in an unmodified job."""

from collections.abc import Mapping, Sequence
from typing import Any

from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.values import describe, name_of, of_part, part_of
from unscathed.core.record.result import Divergence

_PARTS = {"samples": "inputs", "metrics": "other"}
# Each of these can make the later ones differ.
_ORDER = (
    *("weights", "optimizer", "scheduler", "lr", "other", "rng", "inputs", "samples"),
    *("buffers", "gradients", "metrics"),
)


def divergence_at(
    step: int,
    place: Place,
    keys: Sequence[str],
    expected: Mapping[str, str],
    found: Mapping[str, str],
    remark: str = "",
) -> Divergence:
    """Names the first of `keys` in the most telling part."""
    part = min(map(part_of, keys), key=lambda p: _ORDER.index(p) if p in _ORDER else len(_ORDER))
    key, *others = of_part(keys, part)
    shown: Any = _PARTS.get(part, part if part in _ORDER else "other")
    more = f"; {len(others)} more like it" if others else ""
    return Divergence(
        step=step,
        cell=place[0],
        rank=place[1],
        part=shown,
        name=name_of(key),
        phase="",
        context="",
        description=describe(expected.get(key), found.get(key)) + remark + more,
        equal=(),
    )
