"""Manifests: the digest of each tensor, which stands in for the tensor in a diff."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from unscathed.comparison.formats.concealing import may_store, shown
from unscathed.comparison.formats.contents import (
    Contents,
    Digested,
    Entry,
    Item,
    Role,
    Unreadable,
    Value,
    label,
    type_text,
)
from unscathed.comparison.formats.errors import Damaged, blaming
from unscathed.comparison.formats.sources import start_of
from unscathed.comparison.formats.tensor import counts, shared
from unscathed.core.text import brief

FORMAT = 2

_SECTIONS = ("tensors", "values", "unreadable", "other_files", "traits")
_VALUE_CHARACTERS = 200


def manifest_lines(contents: Contents) -> Iterator[str]:
    """JSON with an entry on each line, for contents whose tensors are all Digested."""
    sections: dict[str, list[Entry]] = {name: [] for name in _SECTIONS}
    for entry in contents.entries:
        name = {Digested: "tensors", Value: "values"}.get(type(entry.item), "unreadable")
        sections[name].append(entry)
    sections["other_files"], sections["traits"] = contents.other_files, contents.traits
    namesakes = Counter(entry.name for entry in contents.entries)
    about: dict[str, object] = {"format": FORMAT, "stem": contents.stem, "bare": contents.bare}
    about |= {"folder": contents.is_folder, "formats": contents.formats}
    if contents.from_format_1:
        about["from_format_1"] = True
    yield json.dumps(about)[:-1] + ","
    for name, entries in sections.items():
        yield f'"{name}": ['
        for number, entry in enumerate(entries, 1):
            comma = "," if number < len(entries) else ""
            yield json.dumps(_fields(entry, namesakes[entry.name] > 1)) + comma
        yield "],"
    yield f'"warnings": {json.dumps(contents.warnings)}}}'


def table_lines(contents: Contents) -> Iterator[str]:
    """The same digests as a table, for a terminal."""
    for entry in (*contents.entries, *contents.other_files, *contents.traits):
        if isinstance(item := entry.item, Digested | Value):
            about = brief(shown(entry.name, item)) if isinstance(item, Value) else type_text(item)
            yield f"{item.digest}  {label(entry.name, entry.tags)}  {about}".replace("\n", "\\n")


def may_be_manifest(path: str) -> bool:
    """Whether a file starts as a manifest. A pipe may be one, since it can be read only once."""
    if not os.path.isfile(path):
        return not os.path.isdir(path)
    with blaming(path):
        return b'"tensors"' in start_of(path, 4096).whole().head(4096).replace(b"\0", b"")


def is_manifest(document: dict[str, Any]) -> bool:
    return type(document.get("tensors")) is list and "verdict" not in document


def read_manifest(document: dict[str, Any]) -> Contents:
    if (version := document.get("format", 1)) not in (1, FORMAT):
        raise Damaged(f"is a manifest of format {version!r}; this release reads 1 and {FORMAT}")
    *sections, other_files, traits = ([*map(_entry, document.pop(name, ()))] for name in _SECTIONS)
    stem = document.get("stem")
    return Contents(
        entries=[entry for section in sections for entry in section],
        stem=None if stem is None else str(stem),
        bare=document.get("bare") is True,
        other_files=other_files,
        warnings=list(map(str, document.get("warnings", ()))),
        traits=traits,
        formats={prefix: str(name) for prefix, name in document.get("formats", {}).items()},
        is_folder=document.get("folder") is True or bool(other_files),
        from_format_1=version == 1 or document.get("from_format_1") is True,
    )


def _fields(entry: Entry, with_tags: bool) -> dict[str, object]:
    item = entry.item
    fields: dict[str, object] = {"name": label(entry.name, entry.tags if with_tags else ())}
    if isinstance(item, Unreadable):
        fields["reason"] = item.reason
    elif isinstance(item, Value):
        fields["kind"] = item.kind
        if may_store(entry.name, item):
            fields["value"] = brief(item.text, _VALUE_CHARACTERS)
        if item.known_digest or fields.get("value") != item.text:
            fields["digest"] = item.digest
        if item.format_1_digest:
            fields["format_1_digest"] = item.format_1_digest
    else:
        fields |= {"dtype": item.dtype, "shape": item.shape, "digest": item.digest}
    if entry.tags:
        fields["tags"] = dict(entry.tags)
    if entry.role != "state":
        fields["role"] = entry.role
    if entry.since > 1:
        fields["since"] = entry.since
    return fields


def _entry(fields: dict[str, Any]) -> Entry:
    tags = shared(tuple((axis, str(value)) for axis, value in fields.get("tags", {}).items()))
    name = fields["name"].removesuffix(label("", tags))
    if (role := fields.get("role", "state")) not in get_args(Role):
        raise Damaged(f"is damaged: {name} has an unknown role")
    return Entry(name, _item(fields), tags, role, int(fields.get("since", 1)))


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
    if "kind" in fields:
        text, former = str(fields.get("value", "<a digest>")), fields.get("format_1_digest")
        return Value(str(fields["kind"]), text, digest, str(former) if former else None)
    return Digested(str(fields["dtype"]), counts(fields["shape"]), digest)
