"""Text for people: what they typed, and what we say back."""

import re
from collections.abc import Iterable

_NUMBERS = re.compile(r"[0-9]+")
# GitHub obeys `##[error]` anywhere, and `::error::` at the start of a line. `c10::Error` is safe.
_LOG_COMMAND = re.compile(
    r"\[(?:(?<=##\[)|(?<=##vso\[))|:(?<=::)(?:(?<!\w::)(?=[A-Za-z])|(?=error|warning|notice))"
)


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal or a CI log, or break an XML file."""
    # In the spelling of JSON, so that JSON stays as it was.
    text = _LOG_COMMAND.sub(lambda last: f"\\u{ord(last[0]):04x}", text)
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listing(items: Iterable[object], conjunction: str = "and", at_most: int | None = None) -> str:
    names = [str(item) for item in items] or ["none"]
    if at_most is not None and len(names) > at_most + 1:
        names[at_most:] = [f"{len(names) - at_most:,} more"]
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one."""
    import difflib

    known = list(known)
    nearest = difflib.get_close_matches(name[:100], known, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"Unknown {kind} {name[:100]!r}.{hint} Use {listing(known, 'or')}."


def brief(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[:limit] + "..."


def natural_order(name: str) -> str:
    """A sort key that puts layers.2 before layers.10."""
    # By length and then by digits, since int() refuses very long numbers.
    return _NUMBERS.sub(lambda number: f"\0{chr(min(len(number[0]), 255))}{number[0]}", name)


def template(path: str) -> str:
    """A path without its numbers, which is alike for the files of one kind."""
    return _NUMBERS.sub("#", path)
