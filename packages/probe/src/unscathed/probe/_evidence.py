"""Turning live values into digests, text and a safetensors dump."""

import enum
import json
import os
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from unscathed.core.errors import UsageError
from unscathed.core.secrets import stored_value
from unscathed.probe import _tensors

_NESTING_LIMIT = 32


def plain(value: Any) -> Any:
    """A tensor or a NumPy value as ordinary Python numbers; anything else as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def sample_texts(ids: Iterable[object]) -> list[str]:
    return [str(plain(sample)) for sample in plain(ids)]


def _is_simple(value: object) -> bool:
    return value is None or isinstance(value, bool | int | float | complex | str | bytes)


def leaves(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Flatten to tensors and text."""
    if depth > _NESTING_LIMIT:
        raise UsageError(f"State {name[:100]!r} is nested more than {_NESTING_LIMIT} deep.")
    if _tensors.is_tensor(value):
        yield name, value
        return
    value = plain(value)
    if _is_simple(value) or isinstance(value, enum.Enum | range | os.PathLike):
        yield name, repr(value)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(f"{name}/{key}" if depth else str(key), item, depth + 1)
    elif isinstance(value, set | frozenset):
        yield from leaves(name, sorted(value, key=repr), depth + 1)
    elif isinstance(value, list | tuple) and all(map(_is_simple, value)):
        # A list and a tuple read the same, since a checkpoint may turn one into the other.
        yield name, repr(list(value))
    elif isinstance(value, list | tuple):
        yield from leaves(name, dict(enumerate(value)), depth + 1)
    elif hasattr(value, "state_dict"):
        yield from leaves(name, value.state_dict(), depth + 1)
    else:
        # Its repr() might hold an address, a false alarm, or hide its state, a false pass.
        raise UsageError(
            f"State {name!r} is a {type(value).__name__}, which the probe cannot compare. "
            "Give it tensors, numbers, strings, or lists and dicts of those."
        )


class Evidence:
    """What a rank has recorded in one attempt and not yet sent."""

    def __init__(self, keep_tensors: bool, keep_limit: int | None = None) -> None:
        self.samples: list[str] = []
        self.metrics: list[tuple[str, str]] = []
        self._keep_tensors, self._keep_limit = keep_tensors, keep_limit
        self._entries: list[dict[str, Any]] = []
        self._tensors: dict[str, _tensors.Copy] = {}
        self._seen: Counter[str] = Counter()

    def capture(
        self, part: str, values: Mapping[str, object], micro_batch: int | None, per_rank: bool
    ) -> None:
        prefix = f"{part}/"
        scope: dict[str, Any] = {"scope": "rank"} if per_rank else {}
        if micro_batch is not None:
            prefix += f"micro_batch.{int(micro_batch)}/"
            scope = {"scope": "micro_batch", "micro_batch": int(micro_batch)}
        for name, leaf in leaves("", values):
            self._seen[prefix + name] += 1
            if (times := self._seen[prefix + name]) > 1:
                name = f"{name}#{times}"
            if isinstance(leaf, str):
                content: dict[str, Any] = {"value": stored_value(name, leaf)}
            else:
                is_small = self._keep_limit is None or leaf.numel() <= self._keep_limit
                content, copy = _tensors.read(leaf, keep=self._keep_tensors and is_small)
                if copy:
                    self._tensors[prefix + name] = copy
            self._entries.append({"part": part, "name": name, **scope, **content})

    def is_empty(self) -> bool:
        return not (self._entries or self.samples or self.metrics)

    def drain(self) -> tuple[dict[str, Any], bytes]:
        fields = {"entries": self._entries, "samples": self.samples, "metrics": self.metrics}
        dump = as_safetensors(self._tensors) if self._tensors else b""
        self._entries, self.samples, self.metrics, self._tensors = [], [], [], {}
        return fields, dump


def as_safetensors(tensors: Mapping[str, _tensors.Copy]) -> bytes:
    header: dict[str, Any] = {"__metadata__": {"unscathed_format": "1"}}
    end = 0
    for name, copy in tensors.items():
        start, end = end, end + len(copy.data)
        header[name] = {"dtype": copy.code, "shape": copy.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([struct.pack("<Q", len(text)), text, *(c.data for c in tensors.values())])
