"""What two runs with no fault teach about a job: its steps, its saves, and what does not repeat."""

import functools
import itertools
import statistics

from unscathed.comparison.checks.findings import divergence_at
from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.saves import Save, saves_of
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.inferred.values import (
    UNREADABLE,
    differing,
    differing_in_both,
    name_of,
    of_part,
    part_of,
)
from unscathed.core.record.result import Divergence
from unscathed.core.text import listing

_SEEDS = {
    "rng/torch": "torch.manual_seed",
    "rng/torch.cuda": "torch.manual_seed",
    "rng/random": "random.seed",
    "rng/numpy.random": "numpy.random.seed",
}
# A job may log a time, or keep a copy that nothing reads, and still train alike.
_MAY_VARY = ("metrics", "other")
NO_STEP = (
    "no step was observed. A step is a call of a torch.optim optimizer's step(), in Python 3.10 "
    "or newer. A hand-written update, `python -I` or a wrapper that replaces PYTHONPATH hides it"
)


def why_unusable(trial: Trial) -> str | None:
    """Why a run with no fault cannot serve as a baseline."""
    if trial.log.outside.error:
        return trial.error
    if launch := trial.bad_end:
        if launch.outcome == "timeout":
            return f"with no fault, the job {launch.message}. Shorten it, or raise --budget"
        return f"with no fault, the job {launch.message}"
    if trial.error:
        return trial.error
    if not trial.training:
        return NO_STEP
    if len(trial.starts) > 1:
        return (
            "with no fault, two processes trained as the same rank. Check each stage of the job on "
            "its own, or give each process its RANK"
        )
    world = trial.training[0].updates[0].world or 0
    if len(trial.training) < world and len({process.rank for process in trial.processes}) < world:
        return f"only {len(trial.training)} of the job's {world} ranks were observed"
    for process in trial.training:
        first, last = process.updates[0].state, (process.final or process.updates[-1]).state
        weights = of_part(first, "weights")
        # A frozen weight that cannot be read still shows in the gradients.
        trained = (key for key in weights if f"gradients/{name_of(key)}" in first)
        if unread := [key for key in trained if first[key] == UNREADABLE]:
            return f"the probe could not read {unread[0]}"
        if not all(update.finite for update in process.updates):
            return (
                "with no fault, the weights became NaN or infinite, which would hide any difference"
            )
        states = [*(update.state for update in process.updates), last]
        if all(state.get(key, first[key]) == first[key] for state in states for key in weights):
            return "with no fault, the weights never moved"
    return None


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
        return self.have_equal_lengths and not any(map(_must_repeat, self.varying))

    @property
    def masked(self) -> list[str]:
        """What differs between the two runs with no effect, and is worth telling."""
        return sorted(self.varying | set(of_part(self.varying_clues, "rng")))

    def first_variation(self) -> Divergence | None:
        found = []
        for place in self.processes:
            for position, (a, b) in enumerate(self.pairs(place)):
                if keys := list(filter(_must_repeat, differing(a.state, b.state))):
                    found.append(divergence_at(self.step(position), place, keys, a.state, b.state))
                    break
        return min(found, key=lambda divergence: divergence.step, default=None)

    def what_to_seed(self) -> str:
        generators = sorted(of_part(self.varying_clues, "rng"))
        # Python and NumPy start from a random state in every job, used or not.
        used = [key for key in generators if key in self.advancing or key not in _SEEDS]
        used += [key for key in generators if key == "rng/torch"]
        seeds = [_SEEDS.get(key, f"the generator `{name_of(key)}`") for key in used or generators]
        others = (
            "a clock, the order of a set (PYTHONHASHSEED) or a kernel that is not deterministic"
        )
        if used:
            return f"Seed {listing(dict.fromkeys(seeds))}"
        return f"Try {listing(seeds)}, and look for {others}" if seeds else f"Look for {others}"


def _must_repeat(key: str) -> bool:
    return part_of(key) not in _MAY_VARY or key.startswith("tracked/")
