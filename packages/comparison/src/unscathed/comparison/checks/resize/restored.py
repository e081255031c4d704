"""Whether the whole state right after a resize is what was saved, bit for bit."""

import re
from collections import defaultdict
from collections.abc import Iterator

from unscathed.comparison.checks.protocol import Finding, unproven
from unscathed.comparison.checks.resize.sides import Sides
from unscathed.comparison.history.inferred.values import (
    UNREADABLE,
    describe,
    is_zero,
    name_of,
    of_part,
    part_of,
)
from unscathed.comparison.history.inferred.wholes import (
    State,
    Whole,
    differing_row,
    keys_of,
    pairings,
)
from unscathed.core.shard_sums import HELD, MODULUS

# The name of a tensor that an optimizer updates, and that is no part of any module.
_NAMELESS = re.compile(r"(inner\.)?(group[0-9]+\.)?parameter[0-9]+")

Problem = tuple[int, str]
"""A rank, and what is wrong with the value there."""


class Restore:
    def __init__(self, sides: Sides) -> None:
        self._sides, self._saved, self._found = sides, sides.saved, sides.first
        self.rearranged: list[str] = []
        """The keys whose values are all there, but in an order that we cannot follow."""
        self.changed_copies: dict[str, Problem] = {}
        """The copies of the weights that differ. Such a one may be scratch space."""
        self.restored_copies: set[str] = set()

    def findings(self) -> Iterator[Finding]:
        if not self._sides.knows_saved:
            yield unproven("the record lacks a rank's part of what the resized job saved")
            return
        for part in ("weights", "optimizer"):
            yield from self._of_tensors(keys_of(self._saved, part))
        yield from self._of_plain_values()
        yield from self._of_buffers()
        yield from self._of_copies()
        if named := [key for key in of_part(self.rearranged, "weights") if not _is_nameless(key)]:
            yield unproven(f"{named[0]} has the saved values, but in a layout that is unknown")

    def _of_tensors(self, keys: list[str]) -> Iterator[Finding]:
        problems = {key: problem for key in keys if (problem := self._problem(key))}
        for alike in _by_kind(list(filter(self._may_have_moved, problems))).values():
            if self._hold_the_same_values(alike):
                self.rearranged += alike
        wrong = [key for key in problems if key not in self.rearranged]
        for key in wrong:
            if doubt := self._why_unknown(key):
                yield unproven(f"{key} {doubt}, so it is not known what a resize should make of it")
                continue
            rank, description = problems[key]
            if part_of(key) == "weights" and not self._problem(key, self._sides.usual[0]):
                description += ", as in a fresh start"
            more = f"; {len(wrong) - 1} more differ" if wrong[1:] else ""
            yield self._sides.wrong(0, rank, key, description + more)
        for key in keys:
            if any(update.shards.get(key) == UNREADABLE for update in self._saved.values()):
                yield unproven(f"{key} is of a type whose shards cannot be put together")

    def _problem(self, key: str, saved_state: State | None = None) -> Problem | None:
        saved, found = Whole.of(saved_state or self._saved, key), Whole.of(self._found, key)
        if not saved.shards:
            return None
        # State that starts as zeros may be made only when it is needed.
        is_zeros = not any(shard.sums.unordered for shard in saved.shards.values())
        if not is_zeros and (lacking := self._ranks_without(key)):
            return lacking[0], "is absent"
        if not found.shards:
            return None if is_zeros or self._is_aside(key) else (0, "is absent")
        if found.dtypes != saved.dtypes:
            return min(found.shards), f"is {min(found.dtypes)}, not {min(saved.dtypes)}"
        if saved.is_copied and not found.has_layout and found.shapes == saved.shapes:
            problems = (_difference(saved, Whole({r: s})) for r, s in sorted(found.shards.items()))
            return next(filter(None, problems), None)
        if found.has_layout and (odd := found.odd_copy()):
            return odd[0], f"differs from its copy on rank {odd[1]}"
        return _difference(saved, found)

    def _ranks_without(self, key: str) -> list[int]:
        """Those whose optimizer updates that parameter, and lacks this state of it."""
        parameter = key.rpartition("/")[0]
        updates = self._found.items()
        return [r for r, u in updates if u.shards.get(parameter) == HELD and key not in u.shards]

    def _is_aside(self, key: str) -> bool:
        """Whether it is of a module that this update does not train, and that may come and go."""
        is_trained = f"gradients/{name_of(key)}" in keys_of(self._saved, "gradients")
        return part_of(key) == "weights" and not is_trained and "/" not in name_of(key)

    def _may_have_moved(self, key: str) -> bool:
        """Whether a layout of the job's own may have put its values elsewhere."""
        saved, found = Whole.of(self._saved, key), Whole.of(self._found, key)
        if found.shards and saved.has_layout and found.has_layout:
            return False
        on_all_ranks = (len(saved.shards), len(found.shards)) == (
            len(self._saved),
            len(self._found),
        )
        is_replicated = saved.is_copied and found.is_copied and saved.shapes == found.shapes
        return _is_nameless(key) or not (on_all_ranks and is_replicated)

    def _hold_the_same_values(self, keys: list[str]) -> bool:
        kind = _kind(keys[0])
        new = set(keys_of(self._found, kind[0])) - set(keys_of(self._saved, kind[0]))
        names = [*keys, *(key for key in new if _kind(key) == kind)]
        saved, found = (_unordered_sums(side, names) for side in (self._saved, self._found))
        wholes = ((Whole.of(self._saved, key), Whole.of(self._found, key)) for key in keys)
        # A wrong copy beside a right one has not moved anything.
        has_a_right_copy = any(
            a.is_copied and a.shapes == b.shapes and len(self._saved) > 1 < len(a.shards)
            for a, b in wholes
        )
        is_lacking = any(map(self._ranks_without, keys))
        return not (has_a_right_copy or is_lacking) and bool(saved & found)

    def _why_unknown(self, key: str) -> str | None:
        saved, found = Whole.of(self._saved, key), Whole.of(self._found, key)
        if not found.shards or self._ranks_without(key):
            return None
        if saved.has_layout and found.has_layout:
            if saved.shapes != found.shapes:
                return "has another shape on this many ranks, as a padded vocabulary has"
            return None if saved.is_covered else "has shards that do not make up the whole"
        is_private = not saved.is_copied and saved.shapes == found.shapes
        is_a_shard = _is_nameless(key) or len(self._saved) == len(self._found)
        return "differed between the ranks" if is_private and not is_a_shard else None

    def _of_plain_values(self) -> Iterator[Finding]:
        """Such as the optimizer's count of steps, its settings, and what the job tracks."""
        tracked = [
            k for k in keys_of(self._saved, "other", "scheduler") if k.startswith("tracked/")
        ]
        for key in [*keys_of(self._saved, "optimizer", "lr"), *tracked]:
            values = {update.shards.get(key) for update in self._saved.values()} - {None}
            if len(values) != 1 or not isinstance(saved := values.pop(), str) or saved == HELD:
                continue
            for rank, update in self._found.items():
                found = update.shards.get(key)
                if found is None and (is_zero(saved) or rank not in self._ranks_without(key)):
                    continue
                if found != saved and key not in self._sides.baseline.varying:
                    yield self._sides.wrong(0, rank, key, describe(saved, found and str(found)))

    def _of_buffers(self) -> Iterator[Finding]:
        """As they were before the forward pass. Each rank must have those of some saved rank."""
        for rank, update in self._found.items():
            for key in of_part(filter(update.clues.__contains__, update.state), "buffers"):
                saved = [other.clues[key] for other in self._saved.values() if key in other.clues]
                found = update.clues[key]
                is_alike = any(_form(value) == _form(found) for value in saved)
                if is_alike and found not in saved:
                    yield self._sides.wrong(0, rank, key, describe(saved[0], found))

    def _of_copies(self) -> Iterator[Finding]:
        for key in keys_of(self._saved, "other"):
            saved, found = Whole.of(self._saved, key), Whole.of(self._found, key)
            is_shared = saved.has_layout or saved.is_copied or saved.shapes != found.shapes
            if not (saved.shards and found.shards and is_shared):
                continue
            if not (problem := self._problem(key)):
                self.restored_copies.add(key)
            elif key.startswith("tracked/"):
                yield self._sides.wrong(0, problem[0], key, problem[1])
            else:
                self.changed_copies[key] = problem


def _difference(saved: Whole, found: Whole) -> Problem | None:
    pairs = pairings(saved, found)
    if any(a.digest == b.digest for a, b in pairs):
        return None
    ranks = sorted(found.shards)
    if empty := [rank for rank in ranks if not found.shards[rank].sums.unordered]:
        return empty[0], "is all zeros" if empty == ranks else "is all zeros in this rank's shard"
    rows = max(shape[0] for shape in saved.shapes) * (1 if saved.has_layout else len(saved.shards))
    for a, b in pairs:
        if (row := differing_row(a, b, rows)) is not None and rows > 1:
            unit = "row" if any(shape[1:] for shape in saved.shapes) else "element"
            return _holder(found, row), f"differs in {unit} {row}, and in no other"
    if any(a.unordered == b.unordered for a, b in pairs):
        return ranks[0], "has the saved values in another order"
    return ranks[0], "has other bits"


def _holder(whole: Whole, row: int) -> int:
    """The rank that has this row, if the ranks have the rows in their order. Else the first."""
    first = 0
    for rank, shard in sorted(whole.shards.items()):
        first += shard.shape[0]
        if row < first and len(shard.shape) == len(shard.whole or shard.shape):
            return rank
    return min(whole.shards)


def _unordered_sums(state: State, keys: list[str]) -> set[int]:
    """Of all their shards, with those that are alike counted once, and not."""
    shards = [shard for key in keys for shard in Whole.of(state, key).shards.values()]
    sums = [shard.sums.unordered for shard in shards]
    return {sum(sums) % MODULUS, sum(set(sums)) % MODULUS}


def _by_kind(keys: list[str]) -> dict[tuple[str, str], list[str]]:
    kinds = defaultdict[tuple[str, str], list[str]](list)
    for key in keys:
        kinds[_kind(key)].append(key)
    return kinds


def _kind(key: str) -> tuple[str, str]:
    """Its part, and which state of a parameter it is."""
    return part_of(key), name_of(key).partition("/")[2]


def _is_nameless(key: str) -> bool:
    return bool(_NAMELESS.fullmatch(name_of(key).partition("/")[0]))


def _form(value: str) -> str:
    """A tensor's dtype and shape. It is empty for a number."""
    return value.rpartition(" ")[0]
