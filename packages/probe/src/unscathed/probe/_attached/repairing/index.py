"""The list of what a run with no fault has kept. It is read before torch is imported."""

from typing import NamedTuple

INDEX = "{}/index-{}.jsonl"
AT_FORWARD = ("", 0)


class Anchor(NamedTuple):
    file: str
    line: int
    # The variables that the loop itself sets.
    own: tuple[str, ...] = ()
