"""Writing to the terminal. Users' text is never read as markup or as control codes."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterable

from unscathed.core.text import printable

_COLOURS = {"PASS": 32, "FAIL": 31, "INCONCLUSIVE": 33}
_LINES_PER_WRITE = 1000


def note(text: str) -> None:
    """Progress and errors go to standard error, which leaves standard output to results."""
    # A reader that has gone away, such as `head`, must not end the run.
    with contextlib.suppress(OSError):
        print(_encodable(text, sys.stderr.encoding), file=sys.stderr, flush=True)


def show(text: str) -> None:
    word, space, rest = _encodable(text, sys.stdout.encoding).partition(" ")
    if word in _COLOURS and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        word = f"\x1b[1;{_COLOURS[word]}m{word}\x1b[0m"
    try:
        print(word + space + rest, flush=True)
    except OSError as error:
        # Python would try again as it exits, and then change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def show_lines(lines: Iterable[str]) -> None:
    """For output that is too long to hold whole."""
    remaining = iter(lines)
    while batch := list(itertools.islice(remaining, _LINES_PER_WRITE)):
        show("\n".join(batch))


def _encodable(text: str, encoding: str | None) -> str:
    return (
        printable(text).encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")
    )
