"""safetensors files."""

import json
import math
from collections.abc import Iterator
from typing import Any

from unscathed.comparison.formats import format_1, limits
from unscathed.comparison.formats.contents import Entry, Role, Value
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.sources import Span
from unscathed.comparison.formats.tensor import counts, stored
from unscathed.core.dtypes import DTYPES

_DTYPES = {dtype.safetensors: dtype for dtype in DTYPES.values() if dtype.safetensors}
# Notes on how the file was written, and not on what it holds.
_BOOKKEEPING = ("format", "unscathed_format", "DCP_VERSION")

METADATA = "__metadata__."


def recognise(head: bytes) -> bool:
    return head[5:8] == bytes(3) and head[8:].lstrip().startswith(b"{")


def read_safetensors(span: Span) -> list[Entry]:
    size = int.from_bytes(span.head(8), "little")
    if size > limits.HEADER_BYTES:
        raise Damaged(
            f"has a header of {size:,} bytes; the limit is {limits.HEADER_BYTES >> 20} MiB"
        )
    text = span.part(8, size, "its header").memory()
    data = span.part(8 + size, span.size - 8 - size, "its data")
    try:
        header = json.loads(str(text, "utf-8"), object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise Damaged(f"is damaged: its header is not JSON ({error})") from None
    metadata = header.pop("__metadata__", None) or {}
    spans = {name: _span(name, fields, data) for name, fields in header.items()}
    _require_no_overlap_or_gap(spans, data)
    return [
        *(entry for name, part in spans.items() for entry in _entries(name, header[name], part)),
        *(
            Entry(METADATA + key, Value.of(value), role="note")
            for key, value in metadata.items()
            if key not in _BOOKKEEPING
        ),
    ]


def with_tied_weights(entries: list[Entry]) -> list[Entry]:
    """Add the tied weights that `save_model` stores once, and names again in the metadata."""
    notes = [entry for entry in entries if entry.role == "note"]
    if not notes:
        return entries
    found = [entry for entry in entries if entry.role != "note"]
    tensors = {repr(entry.name): entry.item for entry in found}
    for note in notes:
        name = note.name.removeprefix(METADATA)
        if isinstance(note.item, Value) and note.item.text in tensors and repr(name) not in tensors:
            # A key with no dot may as well be a user's remark, such as {"best": "ema"}.
            role: Role = "state" if "." in name else "note"
            found.append(Entry(name, tensors[note.item.text], role=role, since=2))
        else:
            found.append(note)
    return found


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise Damaged("is damaged: its header gives a name twice")
    return found


def _span(name: str, fields: dict[str, Any], data: Span) -> Span:
    start, end = fields["data_offsets"]
    return data.part(start, end - start, f"the data of {name}")


def _require_no_overlap_or_gap(spans: dict[str, Span], data: Span) -> None:
    end = data.start
    for name in sorted(spans, key=lambda name: spans[name].start):
        if spans[name].size and spans[name].start != end:
            raise Damaged(f"is damaged: the data of {name} overlaps other data, or leaves a gap")
        end += spans[name].size
    if end != data.start + data.size:
        raise Damaged(f"is damaged: {data.start + data.size - end:,} bytes belong to no tensor")


def _entries(name: str, fields: dict[str, Any], span: Span) -> Iterator[Entry]:
    code, shape = str.__str__(fields["dtype"]), counts(fields["shape"])
    # torch counts pairs of float4, where safetensors counts numbers.
    is_float4 = code == "F4" and shape and shape[-1] % 2 == 0 and not format_1.is_wanted()
    if not is_float4 and code not in _DTYPES:
        yield Entry(name, Value.of_bytes(f"{code}{list(shape)}", span.memory()))
        return
    dtype = _DTYPES["U8" if is_float4 else code]
    sizes = (*shape[:-1], shape[-1] // 2) if is_float4 else shape
    if math.prod(sizes) * dtype.itemsize != span.size:
        raise Damaged(f"is damaged: {name} is {code}{list(shape)}, but has {span.size:,} bytes")
    yield Entry(name, stored(span, dtype.name, sizes))
    if is_float4:
        yield Entry(f"{name}.dtype", Value("name", "torch.float4_e2m1fn_x2"))
