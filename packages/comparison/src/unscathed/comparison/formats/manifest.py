"""Manifests: the digest of each tensor, which stands in for the tensor in a diff."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from unscathed.comparison.formats.contents import (
    Contents,
    Digested,
    Entry,
    Item,
    Unreadable,
    Value,
    label,
)
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.tensor import counts, shared
from unscathed.core.text import brief

FORMAT = 1

_SECTIONS = ("tensors", "values", "unreadable", "other_files")
_VALUE_CHARACTERS = 200


def manifest_lines(contents: Contents) -> Iterator[str]:
    """JSON with an entry on each line, for contents whose tensors are all Digested."""
    sections: dict[str, list[Entry]] = {name: [] for name in _SECTIONS}
    for entry in contents.entries:
        name = {Digested: "tensors", Value: "values"}.get(type(entry.item), "unreadable")
        sections[name].append(entry)
    sections["other_files"] = contents.other_files
    namesakes = Counter(entry.name for entry in contents.entries)
    about = {"format": FORMAT, "stem": contents.stem, "bare": contents.bare}
    yield json.dumps(about)[:-1] + ","
    for name, entries in sections.items():
        yield f'"{name}": ['
        for number, entry in enumerate(entries, 1):
            yield json.dumps(_fields(entry, namesakes[entry.name] > 1)) + (
                "," if number < len(entries) else ""
            )
        yield "],"
    yield f'"warnings": {json.dumps(contents.warnings)}}}'


def is_manifest(document: dict[str, Any]) -> bool:
    return type(document.get("tensors")) is list and "verdict" not in document


def read_manifest(document: dict[str, Any]) -> Contents:
    if (version := document.get("format", FORMAT)) != FORMAT:
        raise Damaged(f"is a manifest of format {version!r}; this release reads {FORMAT}")
    *sections, other_files = (list(map(_entry, document.pop(name, ()))) for name in _SECTIONS)
    stem = document.get("stem")
    return Contents(
        entries=[entry for section in sections for entry in section],
        stem=None if stem is None else str(stem),
        bare=document.get("bare") is True,
        other_files=other_files,
        warnings=list(map(str, document.get("warnings", ()))),
    )


def _fields(entry: Entry, with_tags: bool) -> dict[str, object]:
    item = entry.item
    fields: dict[str, object] = {"name": label(entry.name, entry.tags if with_tags else ())}
    if isinstance(item, Unreadable):
        fields["reason"] = item.reason
    elif isinstance(item, Value):
        fields |= {"kind": item.kind, "value": brief(item.text, _VALUE_CHARACTERS)}
        if item.known_digest or fields["value"] != item.text:
            fields["digest"] = item.digest
    else:
        fields |= {"dtype": item.dtype, "shape": item.shape, "digest": item.digest}
    if entry.tags:
        fields["tags"] = dict(entry.tags)
    if entry.role != "state":
        fields["role"] = entry.role
    return fields


def _entry(fields: dict[str, Any]) -> Entry:
    tags = shared(tuple((axis, str(value)) for axis, value in fields.get("tags", {}).items()))
    name = fields["name"].removesuffix(label("", tags))
    if (role := fields.get("role", "state")) not in ("state", "note", "foreign"):
        raise Damaged(f"is damaged: {name} has an unknown role")
    return Entry(name, _item(fields), tags, role)


def _item(fields: dict[str, Any]) -> Item:
    if "reason" in fields:
        return Unreadable(str(fields["reason"]))
    digest = fields.get("digest")
    if "value" in fields and (digest is None or fields["kind"] == "float"):
        value = Value(str(fields["kind"]), str(fields["value"]))
        value.floats()  # Raises if they are not numbers.
        return value
    if type(digest) is not str or not re.fullmatch("[0-9a-f]{32}", digest := digest.lower()):
        raise Damaged(f"is damaged: {fields['name']} lacks a digest of 32 hex digits")
    if "value" in fields:
        return Value(str(fields["kind"]), str(fields["value"]), digest)
    return Digested(str(fields["dtype"]), counts(fields["shape"]), digest)
