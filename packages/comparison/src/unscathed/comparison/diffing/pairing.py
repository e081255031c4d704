"""Which of the target's entries is compared with which of the baseline's.

Entries of one name pair up by the tags that both sides have. Where one side has more copies than
the other, as after running on more ranks, each must equal the other side's. None is left out. Two
dumps that do not say how their ranks divide the work must have the same ranks.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unscathed.comparison.formats.contents import Entry, Item, Role, Tags, label
from unscathed.core.text import natural_order

_Match = tuple[Entry | None, Entry | None, bool]
# These tags tell apart what one rank wrote at different times.
_IN_TIME = {"step", "n", "repeat"}
_STRICTEST_FIRST = ("foreign", "state", "note", "trait")


class Pair(NamedTuple):
    name: str
    tags: Tags
    label: str
    """The name, with the tags that tell it from its namesakes."""
    baseline: Item | None
    target: Item | None
    role: Role
    uneven: bool = False
    """Whether one side has copies of it from more ranks than the other."""

    @property
    def spellings(self) -> tuple[str, ...]:
        """What a pattern may match."""
        names = (self.name, self.label, label(self.name, self.tags)) if self.tags else (self.name,)
        # A trait goes with what it is about.
        owner = self.name.rpartition(".")[0] or self.name
        return (*names, owner) if self.role == "trait" else names

    @property
    def is_lone(self) -> bool:
        return self.baseline is None or self.target is None


def pair_up(baseline: Iterable[Entry], target: Iterable[Entry]) -> list[Pair]:
    """The pairs to compare, in natural order."""
    ours, theirs = _by_name(baseline), _by_name(target)
    pairs: list[Pair] = []
    for name in sorted(ours.keys() | theirs.keys(), key=natural_order):
        matches = list(_matches(ours.pop(name, []), theirs.pop(name, [])))
        all_tags = list(map(_tags, matches))
        constant = set(all_tags[0]).intersection(*all_tags[1:])
        start = len(pairs)
        for (a, b, uneven), tags in zip(matches, all_tags, strict=True):
            shown = label(name, tuple(tag for tag in tags if tag not in constant))
            roles = {entry.role for entry in (a, b) if entry}
            role = min(roles, key=_STRICTEST_FIRST.index)
            pairs.append(Pair(name, tags, shown, a and a.item, b and b.item, role, uneven))
        if len(matches) > 1:
            pairs[start:] = sorted(pairs[start:], key=lambda pair: natural_order(pair.label))
    return pairs


def _by_name(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    found = defaultdict(list)
    for entry in entries:
        found[entry.name].append(entry)
    return found


def _matches(ours: list[Entry], theirs: list[Entry]) -> Iterator[_Match]:
    if len(ours) == len(theirs) == 1 and ours[0].tags == theirs[0].tags:
        yield ours[0], theirs[0], False
        return
    sides = [_numbered(ours), _numbered(theirs)]
    axes = [{axis for entry in side for axis, _ in entry.tags} for side in sides]
    common = axes[0] & axes[1]
    of_ranks = not (axes[0] ^ axes[1]) <= _IN_TIME
    # Only a dump's entries are all numbered, and its world rank is a tag for want of any other.
    by_world_rank = "n" in common and any(a.partition("/")[0] == "rank" for a in axes[0] ^ axes[1])
    groups: defaultdict[Tags, tuple[list[Entry], list[Entry]]] = defaultdict(lambda: ([], []))
    for number, side in enumerate(sides):
        for entry in side:
            shared_tags = tuple(sorted(tag for tag in entry.tags if tag[0] in common))
            groups[shared_tags][number].append(entry)
    for a, b in groups.values():
        if a and b and by_world_rank and len(a) != len(b):
            yield from ((x, y, False) for x, y in itertools.zip_longest(a, b))
        elif a and b:
            uneven = of_ranks and len(a) != len(b)
            yield from ((a[0], entry, uneven) for entry in b)
            yield from ((entry, b[0], uneven) for entry in a[1:])
        else:
            yield from ((entry, None, False) for entry in a)
            yield from ((None, entry, False) for entry in b)


def _numbered(entries: list[Entry]) -> list[Entry]:
    """Numbers the entries that have the same tags."""
    if len({entry.tags for entry in entries}) == len(entries):
        return entries
    seen: defaultdict[Tags, int] = defaultdict(int)
    numbered = []
    for entry in entries:
        numbered.append(entry._replace(tags=(*entry.tags, ("repeat", str(seen[entry.tags])))))
        seen[entry.tags] += 1
    return numbered


def _tags(matches: _Match) -> Tags:
    a, b = (entry.tags if entry else () for entry in matches[:2])
    return a if a == b else tuple(dict.fromkeys((*a, *b)))
