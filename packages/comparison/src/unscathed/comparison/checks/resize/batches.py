"""The global batch of a step, however its samples are spread over ranks and micro-batches."""

import json
from collections import Counter
from collections.abc import Sequence

from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.values import of_part
from unscathed.comparison.history.inferred.wholes import State
from unscathed.core.text import plural


class Batches:
    """The baseline's, against which those of a resized job are held."""

    def __init__(self, usual: Sequence[State], found: Sequence[State], position: int) -> None:
        """`found` are the job's steps from that position on."""
        self._usual = list(map(_global_batch, usual))
        known = {sample for batch in self._usual for sample in batch}
        seen = [sample in known for state in found for sample in _global_batch(state)]
        has_strayed = any(
            sample in known and sample not in expected
            for expected, state in zip(self._usual[position:], found, strict=False)
            for sample in _global_batch(state)
        )
        self.are_all_known = bool(seen) and all(seen)
        self.can_be_told = has_strayed or self.are_all_known
        """False if those that are not its step's may only have been augmented otherwise."""

    def problem(self, position: int, state: State, counts_repeats: bool) -> str | None:
        expected, found = self._usual[position], _global_batch(state)
        if not (expected and found) or found == expected:
            return None
        if found.keys() == expected.keys() and not counts_repeats:
            return None
        size = ""
        if found.total() != expected.total():
            size = f"has {plural(found.total(), 'sample')}, not {expected.total()}"
        if not self.can_be_told:
            return size if size and counts_repeats else None
        lost, extra = expected - found, found - expected
        earlier = {sample for batch in self._usual[: position + 1] for sample in batch}
        again = sum(count for sample, count in extra.items() if sample in earlier)
        changes = [
            f"lacks {plural(lost.total(), 'sample')} of the baseline's" * bool(lost),
            f"repeats {plural(again, 'sample')}" * bool(again),
            f"has {plural(extra.total() - again, 'other sample')}" * (extra.total() > again),
        ]
        return "; it ".join(filter(None, [size, *changes]))


def _global_batch(state: State) -> Counter[str]:
    """Ranks with the very same samples count once, as those of tensor parallelism have."""
    return Counter(sample for own in set(map(_samples, state.values())) for sample in own)


def _samples(update: Update) -> tuple[str, ...]:
    declared = (json.loads(update.state[key]) for key in of_part(update.state, "samples"))
    return tuple(sample for ids in declared for sample in ids) or update.rows
