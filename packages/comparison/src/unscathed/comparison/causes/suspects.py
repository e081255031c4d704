"""From the first difference in a job's state to its cause."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from unscathed.comparison.causes.wording import divergence_at
from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.values import (
    differing_in_both,
    name_of,
    of_part,
    part_of,
)
from unscathed.core.record.result import Divergence
from unscathed.core.text import listing


@dataclass(frozen=True)
class Suspects:
    """The possible causes of a difference in one rank, which are tried in turn.

    The evidence runs from its resume at `position` to the first update at which its state differs.
    """

    baseline: Baseline
    place: Place
    position: int
    pairs: Sequence[tuple[Update, Update]]
    """The expected update, and the one found."""
    keys: Sequence[str]
    later: Sequence[tuple[Update, Update]]
    dormant: Sequence[str] = ()
    """The copies of the weights that are wrong too, but which the job has not touched since."""

    def cause(self) -> tuple[int, Divergence]:
        """The likeliest cause, after its rank among the suspects. A lower rank is surer."""
        return next((rank, found) for rank, found in enumerate(self._suspects()) if found)

    def _suspects(self) -> Iterator[Divergence | None]:
        differs = {part_of(key) for key in self.keys}
        # Equal weights and gradients went into the last update, and other weights came out.
        in_update = len(self.pairs) > 1 and bool(differs & {"weights", "optimizer"})
        yield self._clue("optimizer") if in_update else None
        yield self._state("weights")
        yield self._state("optimizer")
        yield self._clue("buffers") if "buffers" in differs else None
        yield self._clue("scheduler") if "lr" in differs else self._state("scheduler")
        yield self._state("lr")
        yield self._state("other")
        yield self._state("rng")
        yield self._dropped_gradients()
        yield self._data()
        yield self._generator()
        yield self._state("samples")
        # One that is not saved may be a cache, which differs harmlessly.
        yield self._clue("buffers")
        yield self._clue("scaler")
        yield self._first_of(self.dormant)
        yield self._variable() if "gradients" in differs else None
        yield self._state(*differs)

    def _state(self, *parts: str) -> Divergence | None:
        return self._first_of(of_part(self.keys, *parts))

    def _first_of(self, keys: Sequence[str]) -> Divergence | None:
        if not keys:
            return None
        expected, found = self.pairs[-1]
        remark = self._as_at("state", keys[0], found.state.get(keys[0]))
        step = self.baseline.step(self.position + len(self.pairs) - 1)
        return divergence_at(step, self.place, keys, expected.state, found.state, remark)

    def _clue_keys(self, part: str) -> list[str]:
        """Those that differ at the last update that has clues. The final state has none."""
        expected, found = self._with_clues[-1]
        keys = of_part(differing_in_both(expected.clues, found.clues), part)
        return [key for key in keys if key not in self.baseline.varying_clues]

    @property
    def _with_clues(self) -> Sequence[tuple[Update, Update]]:
        return self.pairs if self.pairs[-1][0].clues else self.pairs[:-1] or self.pairs

    def _clue(self, part: str, among: Sequence[str] | None = None) -> Divergence | None:
        """At the update since which it has differed."""
        if not (keys := self._clue_keys(part) if among is None else among):
            return None
        pairs, at = self._with_clues, len(self._with_clues) - 1
        while at:
            expected, found = pairs[at - 1]
            if expected.clues.get(keys[0]) == found.clues.get(keys[0]):
                break
            at -= 1
        expected, found = pairs[at]
        remark = self._as_at("clues", keys[0], found.clues.get(keys[0]))
        step = self.baseline.step(self.position + at)
        return divergence_at(step, self.place, keys, expected.clues, found.clues, remark)

    def _positions_with(self, field: str, key: str, value: str | None) -> list[int]:
        updates = self.baseline.processes[self.place].updates
        return [p for p, update in enumerate(updates) if getattr(update, field).get(key) == value]

    def _as_at(self, field: str, key: str, value: str | None) -> str:
        positions = self._positions_with(field, key, value)
        if positions[:1] == [0] and part_of(key) not in ("inputs", "samples", "gradients"):
            return ", as in a fresh start"
        return f", as at step {self.baseline.step(positions[0])}" if len(positions) == 1 else ""

    def _dropped_gradients(self) -> Divergence | None:
        """The resume went on in the middle of a step, without the gradients of its first part."""
        expected, found = self.pairs[-1]
        done = batches_before_resume(expected, found)
        if len(self.pairs) > 1 or not done or found.began_with_gradients:
            return None
        at = None if self._clue_keys("scaler") else self._state("gradients")
        which = f"{done} of the step's {len(expected.batches)} forward passes"
        lost = f"lacks the accumulated gradients of {which}, which came before the save"
        return at and at.model_copy(update={"description": lost})

    def _generators(self) -> list[str]:
        return [key for key in self._clue_keys("rng") if key in self.baseline.advancing]

    def _data(self) -> Divergence | None:
        """Other inputs come from a wrong place in the data, or from a wrong generator."""
        if not (keys := self._clue_keys("inputs")):
            return None
        found = self._with_clues[-1][1].clues
        same_batch = self._positions_with("clues", keys[0], found[keys[0]])
        generators = [key for key in self._generators() if self._explains(key, same_batch)]
        # The global generator draws the dropout too, so it is the lesser suspect.
        generators.sort(key=lambda key: key == "rng/torch")
        if not (blamed := self._clue("rng", generators)):
            return self._clue("inputs")
        return _adding(blamed, "; the inputs differ too")

    def _explains(self, generator: str, same_batch: Sequence[int]) -> bool:
        """`same_batch` are the positions at which the baseline has the inputs that were found."""
        # A shuffler is drawn from once an epoch. A wrong place in the data moves that moment.
        values = [
            [u.clues.get(generator) for u in p] for p in (*self.pairs, *self.later) if p[0].clues
        ]
        draws = {(a[0] != b[0], a[1] != b[1]) for a, b in itertools.pairwise(values)}
        if len(draws) > 1 or any(expected != found for expected, found in draws):
            return all(expected == found for expected, found in draws)
        at = self.position + len(self._with_clues) - 1
        expected, found = (update.clues[generator] for update in self._with_clues[-1])
        same_state = self._positions_with("clues", generator, found)
        if not same_batch:
            # One that is a step ahead or behind has only followed the data.
            return not {at - 1, at + 1} & set(same_state)
        is_drawn_from = at - 1 not in self._positions_with("clues", generator, expected)
        # The first batch again, in mid-epoch, is more than a fresh shuffle would do.
        return 0 in same_state and (is_drawn_from or 0 not in same_batch)

    def _generator(self) -> Divergence | None:
        """One that this step draws from, if there is one."""
        generators, at = self._generators(), self.position + len(self.pairs) - 1
        updates = self.baseline.processes[self.place].updates
        # Generators are read at the forward pass, so a draw for the data comes before the reading.
        for first in (at, at - 1):
            around = [update.clues for update in updates[max(first, 0) : first + 2]]
            moved = differing_in_both(*around) if len(around) == 2 else generators * (first == at)
            if drawn := [key for key in generators if key in moved]:
                return self._clue("rng", drawn)
        return None

    def _variable(self) -> Divergence | None:
        """A guess. Many variables differ harmlessly after a restart, such as a running loss."""
        keys = [key for key in self._clue_keys("other") if key in self.baseline.advancing]
        if not (guess := self._clue("other", keys)):
            return None
        others = f", which are {listing(map(name_of, keys[1:]), at_most=8)}" if keys[1:] else ""
        return _adding(guess, f"{others}. This is a guess: only the gradients are sure to differ")


def batches_before_resume(expected: Update, found: Update) -> int:
    """How many of a step's batches came before the save, if `found` has just the others."""
    done = len(expected.batches) - len(found.batches)
    return done if found.batches and done > 0 and expected.batches[done:] == found.batches else 0


def _adding(at: Divergence, words: str) -> Divergence:
    return at.model_copy(update={"description": at.description + words})
