"""How one rank's state differs from another's, in words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from unscathed.comparison.diffing.rules import Rule, Rules
from unscathed.comparison.history.dumps import Dump, is_all_zeros
from unscathed.comparison.history.history import Item
from unscathed.core import TensorView, diff
from unscathed.core.errors import UnreadableError
from unscathed.core.record.events import Entry
from unscathed.core.text import brief


class Tensors:
    """Full tensors from the dumps of one step, each file opened once."""

    def __init__(self) -> None:
        self._dumps: dict[Path, Dump] = {}

    def of(self, item: Item) -> TensorView:
        if item.dump is None:
            raise UnreadableError(f"{item.entry.label} was not dumped at this step")
        if item.dump not in self._dumps:
            self._dumps[item.dump] = Dump(item.dump)
        return self._dumps[item.dump].tensor(item.entry).view()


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
    if expected == found:
        return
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
            if rule is None or not rule.allows(tensors.of(a), tensors.of(b)):
                yield Difference(a, b, rule)


def _brief(entry: Entry) -> str:
    return brief(f"{entry.dtype}{list(entry.shape)}" if entry.value is None else entry.value)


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
