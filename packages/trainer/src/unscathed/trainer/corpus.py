"""The text to train on. Each byte of its UTF-8 is a token."""

import os
from pathlib import Path

from unscathed.core.errors import UnreadableError
from unscathed.core.files import read_text
from unscathed.modes.models import ModelShape

_SIZE_LIMIT = 64 << 20
# An epoch of this many samples ends half-way through step 3, right after the scenarios' heals.
_BUILT_IN_SAMPLES = 42


def load_corpus(path: Path | None, model: ModelShape) -> bytes:
    if path is None:
        from pydoc_data.topics import topics

        # The opening of the data model chapter, from the manual that ships with Python.
        return _tidy(topics["objects"])[: _BUILT_IN_SAMPLES * model.sequence + 1]
    corpus = _tidy(read_data(path))
    if len(corpus) <= model.sequence:
        raise UnreadableError(
            f"--data {path} holds {len(corpus)} bytes of text; "
            f"one sample needs {model.sequence + 1}."
        )
    return corpus


def read_data(path: Path) -> str:
    """The text of the file that --data names."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise UnreadableError(f"--data {path} is not a regular file, and each phase reads it.")
    if "\0" in (text := read_text(path, _SIZE_LIMIT, "--data")):
        raise UnreadableError(f"--data {path} holds NUL bytes. Save it as UTF-8 text.")
    return text


def _tidy(text: str) -> bytes:
    """The text as tokens, which do not depend on its line endings or blank lines."""
    return "\n".join(filter(None, (line.rstrip() for line in text.splitlines()))).encode()
