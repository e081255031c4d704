"""The steps after a resize, whose bits are not the baseline's. docs/resizing.md has the limits."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from unscathed.comparison.checks.protocol import SPLIT, Finding, note, unproven
from unscathed.comparison.checks.resize.batches import Batches
from unscathed.comparison.checks.resize.restored import Restore
from unscathed.comparison.checks.resize.rounding import (
    Apart,
    Pairs,
    changes,
    farthest,
    paired,
    ratio_of_norms,
)
from unscathed.comparison.checks.resize.sides import Sides
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.inferred.values import describe, name_of, of_part
from unscathed.comparison.history.inferred.wholes import State, Whole, keys_of


class _Limits(NamedTuple):
    """For the gradients, as shares of their norms."""

    # One of the first two steps must be within this. In the other, a ReLU may have tipped over.
    rounding: float
    # Past this a difference is a bug, unless the steps before have come near it.
    jump: float


_IN_32_BITS, _IN_16_BITS = _Limits(1e-3, 0.03), _Limits(0.05, 0.25)
# By how much a difference may grow in one step.
_GROWTH = 20
_UPDATE_LIMIT = 0.3
_GRADIENT_FLOOR, _UPDATE_FLOOR = 0.01, 0.1
_EPSILON = 1e-7
_GLOBAL_GENERATORS = ("rng/torch", "rng/torch.cuda", "rng/random", "rng/numpy.random")
_SETTINGS = ("/betas", "/eps", "/momentum", "/weight_decay")


class LaterSteps:
    def __init__(self, run: InferredRun) -> None:
        noise = run.expected.noise
        self._noise = noise.limits.get("gradients", 0.0) if noise else 0.0
        # The largest difference in the gradients so far.
        self._drift = 0.0

    def findings(self, sides: Sides, restore: Restore) -> Iterator[Finding]:
        self._sides, self._restore = sides, restore
        updates = [update for _, found in sides.steps for update in found.values()]
        self._depends_on_split = any(update.depends_on_split for update in updates)
        limits = _IN_16_BITS if any(update.is_half for update in updates) else _IN_32_BITS
        self._limits = _Limits(*(max(limit, self._noise) for limit in limits))
        batches = Batches(sides.usual, [found for _, found in sides.steps], sides.segment.position)
        allowed, first_two = max(self._limits.rounding, _GROWTH * self._drift), []
        for at, (expected, found) in enumerate(sides.steps):
            yield from self._copies_agree(at, expected, found)
            yield from self._settings_agree(at, expected, found)
            yield from self._declared_values_agree(at, expected, found)
            reference = expected if at else sides.saved
            if not (gradients := paired(reference, found, "gradients", restore.rearranged)):
                continue
            apart = farthest(gradients, _GRADIENT_FLOOR)
            is_far = apart.share > max(self._limits.jump, _GROWTH * self._drift)
            position, is_sure = sides.segment.position + at, is_far and not self._depends_on_split
            problem = batches.problem(position, found, counts_repeats=is_sure)
            if problem and (is_sure or batches.are_all_known):
                yield sides.wrong(at, 0, "inputs/the global batch", problem)
            if is_far:
                yield self._wrong_gradients(at, gradients, apart, batches)
            elif not at:
                yield from self._first_update_agrees()
            first_two += [(apart, gradients)] * (at < 2)
            if not self._depends_on_split:
                self._drift = max(self._drift, apart.share)
        if not first_two:
            has_stepped = sides.segment.position < sides.baseline.updates
            yield from [unproven("no gradient can be compared across the resize")] * has_stepped
        elif (nearest := min(first_two, key=lambda pair: pair[0]))[0].share > allowed:
            yield self._wrong_gradients(0, nearest[1], nearest[0], batches)
        elif _GROWTH * self._drift > 1:
            yield note("After a resize, rounding grew until gradients could no longer be compared.")
        yield from self._copies_keep_up()

    def _copies_agree(self, at: int, expected: State, found: State) -> Iterator[Finding]:
        """Ranks that hold the same part of a tensor have the same bits."""
        for key in keys_of(found, "weights", "optimizer", "gradients"):
            usual, whole = Whole.of(expected, key), Whole.of(found, key)
            is_a_copy = usual.is_copied and usual.shapes == whole.shapes
            is_moved = any(name_of(key) == name_of(other) for other in self._restore.rearranged)
            should_agree = not usual.odd_copy() if whole.has_layout else is_a_copy and not is_moved
            # With one rank in the baseline, nothing shows that the job sums its gradients in place.
            is_own = key.startswith("gradients/") and len(expected) == 1
            if should_agree and not is_own and (odd := whole.odd_copy()):
                yield self._sides.wrong(at, odd[0], key, f"differs from its copy on rank {odd[1]}")

    def _settings_agree(self, at: int, expected: State, found: State) -> Iterator[Finding]:
        """The learning rates, and the optimizer's other settings."""
        for rank, update in found.items():
            settings = {**update.state, **update.clues}
            for key in [*of_part(update.state, "lr"), *of_part(update.clues, "optimizer")]:
                usual = [u.state.get(key) or u.clues.get(key) for u in expected.values()]
                varies = key in self._sides.baseline.varying | self._sides.baseline.varying_clues
                is_setting = key.startswith("lr/") or key.endswith(_SETTINGS)
                if is_setting and any(usual) and settings[key] not in usual and not varies:
                    description = describe(next(filter(None, usual)), settings[key])
                    yield self._sides.wrong(at, rank, key, description)

    def _declared_values_agree(self, at: int, expected: State, found: State) -> Iterator[Finding]:
        """The numbers that the job gives to the probe, where they are not each rank's own."""
        for key in of_part(expected[0].state, "metrics", "other", "scheduler"):
            usual, values = (
                {u.state.get(key) for u in side.values()} for side in (expected, found)
            )
            is_shared = len(usual) == len(values) == 1 and None not in values
            if not is_shared or key in self._sides.baseline.varying or usual == values:
                continue
            right, value = str(usual.pop()), str(values.pop())
            try:
                share = abs(float(value) - float(right)) / (abs(float(right)) or 1)
            except ValueError:
                continue
            is_count = all(text.lstrip("-").isdecimal() for text in (right, value))
            if self._depends_on_split and (not is_count or key.startswith("metrics/")):
                continue
            is_exact = is_count and not key.startswith("metrics/")
            if is_exact or share > max(self._limits.jump, _GROWTH * self._drift):
                yield self._sides.wrong(at, 0, f"other/{name_of(key)}", describe(right, value))

    def _wrong_gradients(self, at: int, pairs: Pairs, apart: Apart, batches: Batches) -> Finding:
        if self._depends_on_split:
            return unproven(
                "the gradients cannot be compared across a resize, as the forward pass draws "
                "random numbers or uses batch statistics",
                kind=SPLIT,
            )
        ratio = ratio_of_norms(pairs)
        residue = (
            farthest(pairs, _GRADIENT_FLOOR, ratio).share if 0 < ratio < math.inf else math.inf
        )
        if residue < min(apart.share / 4, max(self._limits.rounding, _GROWTH * self._drift)):
            times = f"is {ratio:.3g} times the baseline's, as all the gradients are"
            return self._sides.wrong(at, 0, apart.key, times, kind="scaled")
        if not batches.can_be_told:
            return unproven(
                f"the gradients differ {self._sides.context}, and some inputs are not the "
                "baseline's. Seed any noise by the sample, and not by the rank",
                kind="other inputs",
            )
        if not self._restore.rearranged and (generator := self._generator_in_use()):
            return unproven(
                f"the gradients differ {self._sides.context}, and each rank draws from the "
                f"generator {generator}. Seed any noise by the sample, and not by the rank",
                kind="noise",
            )
        off = f"is {apart.share:.1%} off the baseline's"
        if apart.share <= self._limits.jump:
            return unproven(f"{apart.key} {off} {self._sides.context}, which may be rounding")
        return self._rearranged() or self._sides.wrong(at, 0, apart.key, f"{off}, past rounding")

    def _generator_in_use(self) -> str | None:
        """One that moves at every step, and is global or a rank's own. It may make the targets."""
        states = [state for state in self._sides.usual if state[0].clues]
        for key in of_part(sorted(self._sides.baseline.advancing), "rng"):
            values = [state[0].clues.get(key) for state in states]
            is_own = (
                len({u.clues.get(key) for u in (*states[0].values(), *self._sides.first.values())})
                > 2
            )
            is_drawn = all(a != b for a, b in itertools.pairwise(values))
            if is_drawn and (key in _GLOBAL_GENERATORS or is_own):
                return name_of(key)
        return None

    def _first_update_agrees(self) -> Iterator[Finding]:
        """From the same state and gradients, the optimizer must move the weights alike."""
        (expected, found), *later = self._sides.steps
        kind = expected[0].optimizer
        # Another optimizer's updates may come between, and name the weights otherwise.
        following = [pair for pair in later if pair[0][0].optimizer == kind or not pair[0][0].clues]
        if self._depends_on_split:
            return
        if not following:
            is_the_end = self._sides.segment.position + len(later) >= self._sides.baseline.updates
            if self._restore.rearranged and is_the_end:
                yield unproven(f"{self._restore.rearranged[0]} is in a layout that is unknown")
            return
        moved = self._restore.rearranged
        before = paired(expected, found, "weights", moved)
        # In 16 bits, whether a weight moves at all is a matter of rounding.
        precise = {
            k: before[k] for k in before if Whole.of(found, k).dtypes <= {"float32", "float64"}
        }
        apart = farthest(changes(precise, paired(*following[0], "weights", moved)), _UPDATE_FLOOR)
        if apart.share > max(_UPDATE_LIMIT, _GROWTH * self._drift):
            off = f"got an update that is {apart.share:.0%} off the baseline's"
            yield self._rearranged() or self._sides.wrong(1, 0, apart.key, off, kind="update")

    def _rearranged(self) -> Finding | None:
        for key in self._restore.rearranged[:1]:
            description = "has the saved values in another order, and training then differs"
            return self._sides.wrong(0, 0, key, description)
        return None

    def _copies_keep_up(self) -> Iterator[Finding]:
        """Such as an EMA. One that was not restored is scratch space if it is right later."""
        (expected, found), restore = self._sides.steps[-1], self._restore
        if len(self._sides.steps) < 2:
            return
        if self._depends_on_split:
            if restore.changed_copies:
                yield unproven("a copy of the weights differs after the resize", kind=SPLIT)
            return
        weights = farthest(paired(expected, found, "weights", ()), floor=1).share
        for key, pair in paired(expected, found, "other", ()).items():
            first, last = (Whole.of(state, key).shards for state in (self._sides.first, found))
            share = farthest({key: pair}, floor=0).share
            if first == last or share <= _GROWTH * max(weights, self._drift, _EPSILON):
                continue
            if problem := restore.changed_copies.get(key):
                yield self._sides.wrong(0, problem[0], key, problem[1])
            elif key in restore.restored_copies:
                off = f"was restored, but ends {share:.2%} off the baseline's"
                yield self._sides.wrong(len(self._sides.steps) - 1, 0, key, off)
