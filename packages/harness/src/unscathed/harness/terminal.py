"""Writing to the terminal. Users' text is never read as markup or as control codes."""

import contextlib
import itertools
import sys
from collections.abc import Iterable

from unscathed.core.text import printable

_COLOURS = {"PASS": "green", "FAIL": "red", "INCONCLUSIVE": "yellow"}
_LINES_PER_WRITE = 1000


def note(text: str) -> None:
    """Progress and errors go to standard error, which leaves standard output to results."""
    # A reader that has gone away, such as `head`, must not end the run.
    with contextlib.suppress(OSError):
        print(_encodable(text, sys.stderr.encoding), file=sys.stderr, flush=True)


def show(text: str) -> None:
    import typer

    word, space, rest = _encodable(text, sys.stdout.encoding).partition(" ")
    styled = typer.style(word, fg=_COLOURS[word], bold=True) if word in _COLOURS else word
    with contextlib.suppress(BrokenPipeError):
        typer.echo(styled + space + rest)


def show_lines(lines: Iterable[str]) -> None:
    """For output that is too long to hold whole."""
    remaining = iter(lines)
    while batch := list(itertools.islice(remaining, _LINES_PER_WRITE)):
        show("\n".join(batch))


def _encodable(text: str, encoding: str | None) -> str:
    return (
        printable(text).encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")
    )
