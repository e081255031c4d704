"""The text to train on. Each byte of its UTF-8 is a token."""

from pathlib import Path

from unscathed.core.errors import UnreadableError
from unscathed.core.text import decode
from unscathed.modes.models import ModelShape

_SIZE_LIMIT = 64 << 20
# An epoch of this many samples ends half-way through step 3, right after the scenarios' heals.
_BUILT_IN_SAMPLES = 42


def load_corpus(path: Path | None, model: ModelShape) -> bytes:
    if path is None:
        from pydoc_data.topics import topics

        # The opening of the data model chapter, from the manual that ships with Python.
        return _tidy(topics["objects"])[: _BUILT_IN_SAMPLES * model.sequence + 1]
    corpus = _tidy(read_text(path))
    if len(corpus) <= model.sequence:
        raise UnreadableError(
            f"--data {path} holds {len(corpus)} bytes of text; "
            f"one sample needs {model.sequence + 1}."
        )
    return corpus


def read_text(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():
            raise UnreadableError(f"--data {path} is not a regular file, and each phase reads it.")
        with path.open("rb") as file:
            data = file.read(_SIZE_LIMIT + 1)
    except OSError as error:
        raise UnreadableError(f"Cannot read --data {path}: {error.strerror}.") from None
    if len(data) > _SIZE_LIMIT:
        raise UnreadableError(f"--data {path} is over {_SIZE_LIMIT >> 20} MiB. Use a part of it.")
    try:
        text = decode(data)
        if "\0" not in text:
            return text
        cause = "it holds NUL bytes"
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not valid {error.encoding}"
    raise UnreadableError(f"--data {path} is not UTF-8 text: {cause}. Save it as UTF-8.")


def _tidy(text: str) -> bytes:
    """The same tokens however the file was saved: any line ending, blank lines or none."""
    return "\n".join(filter(None, (line.rstrip() for line in text.splitlines()))).encode()
