"""A folder's files that hold no tensors, such as config.json."""

import re

from unscathed.comparison.formats.contents import Entry, Value
from unscathed.comparison.formats.sources import Source
from unscathed.comparison.formats.tensor import stored
from unscathed.core.text import decode

# Logs differ between any two runs, and the rest is left by tools.
_NO_STATE = re.compile(
    r"\..*|__pycache__|__macosx|thumbs\.db|desktop\.ini|.*\.(log|out|err|md)|.*\.tfevents\..*",
    re.IGNORECASE | re.DOTALL,
)
_TEXT_LIMIT = 64 << 20


def holds_no_state(name: str) -> bool:
    return _NO_STATE.fullmatch(name) is not None


def other_file(source: Source, name: str) -> Entry:
    """Text is a note. Anything else may hold tensors in a format that we cannot read."""
    try:
        text = decode(bytes(source.memory())) if source.size <= _TEXT_LIMIT else "\0"
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        return Entry(name, stored(source.whole(), "uint8", [source.size]), role="foreign")
    data = text.replace("\r\n", "\n").strip().encode()
    return Entry(name, Value.of_bytes("text", data), role="note")
