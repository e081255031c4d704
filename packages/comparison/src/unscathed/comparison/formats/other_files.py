"""A folder's files that hold no tensors, such as config.json."""

import os
import re

from unscathed.comparison.formats.contents import Entry, Value
from unscathed.comparison.formats.errors import Damaged
from unscathed.comparison.formats.files import BINARY_SUFFIXES, starts_as_tensor_file
from unscathed.comparison.formats.sources import Source
from unscathed.comparison.formats.tensor import stored
from unscathed.core.text import decode

_LEFT_BY_TOOLS = re.compile(
    r"\..*|__pycache__|__macosx|thumbs\.db|desktop\.ini|.*\.tfevents\..*", re.IGNORECASE | re.DOTALL
)
# These differ between any two runs.
_PROSE = (".log", ".out", ".err", ".md")
_TEXT_LIMIT = 64 << 20
# Of a longer text, only the digest is kept.
_TEXT_KEPT = 1 << 20


def is_skipped_folder(name: str) -> bool:
    return name.startswith((".", "__")) and _LEFT_BY_TOOLS.fullmatch(name) is not None


def is_skipped_file(path: str) -> bool:
    name = os.path.basename(path)
    is_special = os.path.exists(path) and not os.path.isfile(path)
    if is_special or _LEFT_BY_TOOLS.fullmatch(name) or name.endswith(".distcp"):
        return True
    return name.lower().endswith(_PROSE) and not starts_as_tensor_file(path)


def other_file(source: Source, name: str) -> Entry:
    """Text is a note. Anything else may hold tensors in a format that we cannot read."""
    is_binary = name.lower().endswith(BINARY_SUFFIXES)
    if is_binary and not source.size:
        raise Damaged("is empty")
    try:
        text = "\0" if is_binary or source.size > _TEXT_LIMIT else decode(bytes(source.memory()))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        return Entry(name, stored(source.whole(), "uint8", [source.size]), role="foreign")
    text = text.replace("\r\n", "\n").strip()
    value = (
        Value("text", text) if len(text) <= _TEXT_KEPT else Value.of_bytes("text", text.encode())
    )
    return Entry(name, value, role="note")
