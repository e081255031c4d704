"""What two runs with no fault teach about a job: its steps, its saves, and what does not repeat."""

import bisect
import functools
import itertools
import statistics

from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.saves import Save, saves_of
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.inferred.values import (
    differing,
    differing_in_both,
    of_part,
    part_of,
)
from unscathed.core.text import plural

# A job may log a time, or keep a copy that nothing reads, and still train alike.
_MAY_VARY = ("metrics", "other")


class Baseline:
    def __init__(self, first: Trial, second: Trial) -> None:
        self.first, self.second = first, second
        self.processes = second.starts[0]
        self.leader = max(self.processes.values(), key=lambda process: len(process.updates))
        self.updates = len(self.leader.updates)
        # The step of each position. Two optimizers make two updates in a step.
        self.steps, seen = [0], {self.leader.updates[0].trains}
        for update in self.leader.updates[1:]:
            is_new = update.trains in seen
            self.steps.append(self.steps[-1] + is_new)
            seen = {update.trains} if is_new else seen | {update.trains}
        self.steps.append(self.steps[-1] + 1)

    def step(self, position: int) -> int:
        return self.steps[min(position, self.updates)]

    def first_position(self, step: int) -> int:
        return bisect.bisect_left(self.steps, step)

    def __str__(self) -> str:
        return f"{plural(self.steps[-1], 'step')} on {plural(len(self.processes), 'rank')}"

    @property
    def step_s(self) -> float | None:
        times = {self.steps[p]: update.t for p, update in enumerate(self.leader.updates)}.values()
        gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
        return statistics.median(gaps) if gaps else None

    @functools.cached_property
    def file_changes(self) -> list[Save]:
        return saves_of(self.second, self.processes)

    @functools.cached_property
    def saves(self) -> list[Save]:
        """Those from which a restart would have work left. Text counts if there is nothing else."""
        midway = [save for save in self.file_changes if 0 < save.position < self.updates]
        # A job that gathers experience first may save only before its first update.
        early = [save for save in self.file_changes if not save.position and save.is_binary]
        return [save for save in midway if save.is_binary] or midway or early

    @property
    def saves_in_background(self) -> bool:
        return any(save.in_background for save in self.saves)

    @functools.cached_property
    def saves_at_fixed_steps(self) -> bool:
        """False if it saves by the clock."""
        theirs = Baseline(self.first, self.first).saves
        return [save.name for save in theirs] == [save.name for save in self.saves] and (
            self.saves_in_background
            or [save.position for save in theirs] == [save.position for save in self.saves]
        )

    def pairs(self, place: Place) -> list[tuple[Update, Update]]:
        """The two runs' updates, and their final states."""
        a, b = self.first.starts[0].get(place), self.processes[place]
        pairs = list(zip(a.updates if a else (), b.updates, strict=False))
        return [*pairs, (a.final, b.final)] if a and a.final and b.final else pairs

    @functools.cached_property
    def varying(self) -> set[str]:
        """The keys of state that are not the same in both runs."""
        pairs = (pair for place in self.processes for pair in self.pairs(place))
        return {key for a, b in pairs for key in differing(a.state, b.state)}

    def varies_at(self, place: Place, position: int, key: str) -> bool:
        """A copy of the weights may begin as uninitialised memory, and be the same from then on."""
        if key not in self.varying or not key.startswith("other/"):
            return key in self.varying
        a, b = (pairs := self.pairs(place))[min(position, len(pairs) - 1)]
        return a.state.get(key) != b.state.get(key)

    @functools.cached_property
    def varying_clues(self) -> set[str]:
        pairs = (pair for place in self.processes for pair in self.pairs(place))
        return {key for a, b in pairs for key in differing_in_both(a.clues, b.clues)}

    @functools.cached_property
    def advancing(self) -> set[str]:
        """The clues that change as the job trains. A generator that never does is not in use."""
        steps = (
            pair
            for process in self.processes.values()
            for pair in itertools.pairwise(process.updates)
        )
        return {key for a, b in steps for key in differing_in_both(a.clues, b.clues)}

    @property
    def have_equal_lengths(self) -> bool:
        lengths = [
            {place: len(process.updates) for place, process in trial.starts[0].items()}
            for trial in (self.first, self.second)
        ]
        return lengths[0] == lengths[1]

    @property
    def repeats(self) -> bool:
        return self.have_equal_lengths and not any(map(must_repeat, self.varying))

    @property
    def masked(self) -> list[str]:
        """What differs between the two runs with no effect, and is worth telling."""
        return sorted(self.varying | set(of_part(self.varying_clues, "rng")))


def must_repeat(key: str) -> bool:
    return part_of(key) not in _MAY_VARY or key.startswith("tracked/")
