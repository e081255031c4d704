"""How one rank's state differs from another's, in words."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from unscathed.comparison.dumps import Dump
from unscathed.comparison.history import Item
from unscathed.comparison.rules import Rule, Rules
from unscathed.core import TensorView, diff, digest
from unscathed.core.errors import UnreadableError, UsageError
from unscathed.core.record.events import Entry

# Digesting more zeros than this would take minutes.
_ZEROS_LIMIT = 1 << 33
_SHOWN_CHARACTERS = 60


@functools.lru_cache(maxsize=4096)
def _digest_of_zeros(dtype: str, shape: tuple[int, ...]) -> str | None:
    if math.prod(shape) <= _ZEROS_LIMIT:
        with contextlib.suppress(UsageError):
            return digest(TensorView(bytes(16), dtype, shape, strides=[0] * len(shape)))
    return None


def is_all_zeros(entry: Entry) -> bool:
    return entry.dtype is not None and entry.digest == _digest_of_zeros(entry.dtype, entry.shape)


class Tensors:
    """Full tensors from the dumps of one step, each file opened once."""

    def __init__(self) -> None:
        self._dumps: dict[Path, Dump] = {}

    def of(self, item: Item) -> TensorView:
        if item.dump is None:
            raise UnreadableError(f"{item.entry.label} was not dumped at this step")
        if item.dump not in self._dumps:
            self._dumps[item.dump] = Dump(item.dump)
        return self._dumps[item.dump].tensor(item.entry)


@dataclass(frozen=True)
class Difference:
    expected: Item | None
    found: Item | None
    broken_rule: Rule | None = None

    @property
    def entry(self) -> Entry:
        item = self.found or self.expected
        assert item is not None
        return item.entry

    @property
    def pattern(self) -> str | None:
        """What can be said without opening a dump."""
        if self.found is None:
            return "is absent"
        if self.expected is None:
            return "should not be there"
        return "is all zeros" if is_all_zeros(self.found.entry) else None

    def describe(self) -> str:
        if self.expected is None or self.found is None or self.pattern:
            return str(self.pattern)
        expected, found = self.expected.entry, self.found.entry
        if found.digest is None or (found.dtype, found.shape) != (expected.dtype, expected.shape):
            return f"is {_brief(found)}, not {_brief(expected)}"
        try:
            tensors = Tensors()
            return _compare(tensors.of(self.expected), tensors.of(self.found), self.broken_rule)
        except UnreadableError:
            return "has other bits"


def find_differences(
    expected: Mapping[str, Item], found: Mapping[str, Item], rules: Rules, tensors: Tensors
) -> Iterator[Difference]:
    """Raises UnreadableError if a rule needs a full tensor that the record lacks."""
    for key in {**expected, **found}:
        a, b = expected.get(key), found.get(key)
        if a is None or b is None:
            yield Difference(a, b)
        elif a.entry != b.entry:
            alike = a.entry.dtype and (a.entry.dtype, a.entry.shape) == (
                b.entry.dtype,
                b.entry.shape,
            )
            rule = rules.for_name(key) if alike else None
            if rule is None or not rule.allows(diff(tensors.of(a), tensors.of(b))):
                yield Difference(a, b, rule)


def _brief(entry: Entry) -> str:
    text = f"{entry.dtype}{list(entry.shape)}" if entry.value is None else entry.value
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."


def _compare(expected: TensorView, found: TensorView, rule: Rule | None) -> str:
    stats = diff(expected, found)
    if (at := stats.worst_index) is None:
        return "has another digest, though its dump is the same"
    values = f"{found.item(at)!r}, not {expected.item(at)!r}"
    if stats.elements == 1:
        return f"is {values}"
    against = f" against the rule '{rule.text}'" if rule else ""
    return (
        f"differs in {stats.mismatched} of {stats.elements} elements "
        f"(rel_l2 {stats.rel_l2:.2g}{against}); {list(at)} is {values}"
    )
