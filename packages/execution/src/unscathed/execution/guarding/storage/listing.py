"""A digest of what is in {out}, which is alike for two runs that have left the same things."""

import hashlib
import os
import re
from collections.abc import Collection

from unscathed.core.text import template
from unscathed.execution.guarding.storage.file_log import SNIFFED_BYTES, is_binary

_LONGEST_TEXT = 64 << 20
_NUMBER = re.compile(rb"[-+.\de]*\d")


def digest_of_listing(out: str, logs: Collection[str]) -> str:
    """A binary file counts by its size. A log counts by the forms of its rows, which may repeat."""
    entries = set()
    for folder, folders, files in os.walk(out):
        for path in (os.path.join(folder, name) for name in (*folders, *files)):
            kind = template(name := os.path.relpath(path, out))
            entries.add(repr((kind, _forms(path)) if kind in logs else (name, _content(path, out))))
    return hashlib.blake2b(repr(sorted(entries)).encode(), digest_size=12).hexdigest()


def _forms(path: str) -> list[bytes]:
    return sorted(set(_NUMBER.sub(b"#", _text(path) or b"").splitlines(keepends=True)))


def _content(path: str, out: str) -> object:
    if os.path.islink(path):
        return os.readlink(path).removeprefix(out)
    return os.path.isfile(path) and (_text(path) or os.path.getsize(path))


def _text(path: str) -> bytes | None:
    with open(path, "rb") as file:
        head = file.read(SNIFFED_BYTES)
        return None if is_binary(head) else head + file.read(_LONGEST_TEXT)
