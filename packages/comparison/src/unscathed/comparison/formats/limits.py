"""How far an input may nest and expand. docs/formats.md states these."""

from typing import NamedTuple

from unscathed.comparison.formats.errors import Damaged

NESTING = 100
AXES = 64
HEADER_BYTES = 100 << 20
NAMES_IN_A_WARNING = 8
TOO_DEEP = f"is nested more than {NESTING} deep, which is the limit"


class Expansion(NamedTuple):
    """A file may stand for `floor` bytes plus `ratio` times its own size."""

    what: str
    floor: int
    ratio: int

    def require(self, expanded: int, stored: int) -> None:
        if expanded > self.floor + self.ratio * stored:
            raise Damaged(
                f"expands past the limit for {self.what}, which is {self.floor >> 20:,} MiB "
                f"plus {self.ratio} times its size"
            )


COMPRESSED = Expansion("compressed data", 1 << 30, 200)
PICKLE = Expansion("a compressed pickle", 1 << 20, 50)
NAMES = Expansion("names and plain values", 4 << 20, 100)
VIEWS = Expansion("tensors that repeat their elements", 16 << 30, 1000)
