"""Reading files within a limit, with errors that name the file."""

import json
import os
from collections.abc import Iterator
from typing import Any

from unscathed.core.errors import UnreadableError

LINE_LIMIT = 256 << 20


def read_limited(path: str | os.PathLike[str], limit: int, what: str) -> bytes:
    """The bytes of a file that has at most `limit`. `what` names its kind, as in "a plan"."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UnreadableError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        size = f"{limit >> 20} MiB" if limit >= 1 << 20 else f"{limit >> 10} KiB"
        raise UnreadableError(f"{path} is over the limit of {size} for {what}.")
    return data


def read_text(path: str | os.PathLike[str], limit: int, what: str) -> str:
    """As `read_limited`, for UTF-8 with or without a byte-order mark."""
    try:
        return read_limited(path, limit, what).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnreadableError(
            f"{path} is not UTF-8 text, at byte {error.start}. Save it as UTF-8."
        ) from None


def json_lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, Any]]:
    """The number and the value of each line of a JSON Lines file, but for blank lines.

    A last line that is neither ended nor valid is dropped, since a killed writer leaves one.
    """
    for number, line in numbered_lines(path):
        yield from ((number, value) for value in values_on(line, f"{path}:{number}"))


def numbered_lines(
    path: str | os.PathLike[str], offset: int = 0, lines_before: int = 0
) -> Iterator[tuple[int, bytes]]:
    """The lines of a file from the byte at `offset`, which follows `lines_before` of them."""
    try:
        with open(path, "rb") as file:
            if offset:
                file.seek(offset)
            lines = iter(lambda: file.readline(LINE_LIMIT), b"")
            for number, line in enumerate(lines, lines_before + 1):
                if len(line) == LINE_LIMIT:
                    raise UnreadableError(f"{path}:{number} is over {LINE_LIMIT >> 20} MiB long.")
                yield number, line
    except OSError as error:
        raise UnreadableError(f"Cannot read {path}: {error.strerror}.") from None


def values_on(line: bytes, where: str) -> list[Any]:
    """The one JSON value on a line, or none if the line is blank or cut."""
    try:
        text = line.decode("utf-8-sig").strip()
        return [json.loads(text)] if text else []
    except (ValueError, RecursionError):
        if line.endswith(b"\n"):
            raise UnreadableError(f"{where} is not a line of JSON in UTF-8.") from None
        return []
