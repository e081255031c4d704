"""Text for people: what they typed, and what we say back."""

import codecs
import difflib
import re
from collections.abc import Iterable

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes) -> str:
    """UTF-8, or whatever a byte-order mark says. Raises UnicodeDecodeError."""
    return data.decode(next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig"))


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal or break an XML file."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def listing(items: Iterable[object], conjunction: str = "and") -> str:
    *others, last = [str(item) for item in items] or ["none"]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one."""
    known = list(known)
    nearest = difflib.get_close_matches(name[:100], known, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"Unknown {kind} {name[:100]!r}.{hint} Use {listing(known, 'or')}."


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts layers.2 before layers.10."""
    # By length and then by digits, since int() refuses very long numbers.
    return [
        (len(piece) if index % 2 else 0, piece)
        for index, piece in enumerate(re.split(r"([0-9]+)", name))
    ]
