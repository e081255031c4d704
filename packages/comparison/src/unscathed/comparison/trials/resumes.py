"""Judging a trial whose job restarts from a checkpoint, under `exact` or `tolerance`."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import NamedTuple

from unscathed.comparison.trials.baseline import Baseline
from unscathed.comparison.trials.causes import Evidence
from unscathed.comparison.trials.closeness import Noise, is_drift, is_rounding
from unscathed.comparison.trials.final_files import check_files
from unscathed.comparison.trials.findings import Flaw, Judgement, bad_end, diverged
from unscathed.comparison.trials.lives import Update
from unscathed.comparison.trials.locating import locate
from unscathed.comparison.trials.lost_work import Saves
from unscathed.comparison.trials.saves import saves_of
from unscathed.comparison.trials.trial import Place, Start, Trial
from unscathed.comparison.trials.values import differing, of_part, part_of
from unscathed.core.errors import UnreadableError
from unscathed.core.text import plural

_LOGGED = ("samples", "metrics")
# DDP sums in another order until it has rebuilt its buckets.
_UPDATES_THAT_MAY_ROUND = 2

Pair = tuple[Update, Update]


class _Stretch(NamedTuple):
    start: Start
    position: int
    # Updates made before the checkpoint was loaded, to warm up a compiler.
    warm_up: int
    # What the processes before it had at that position, if they came so far.
    saved_state: dict[Place, Update]

    def updates(self, place: Place) -> list[Update]:
        return self.start[place].updates[self.warm_up :] if place in self.start else []


def judge_resumes(
    baseline: Baseline, trial: Trial, read_back: Collection[str], noise: Noise | None
) -> Judgement:
    judge, saves = _Judge(baseline, trial, noise), Saves(baseline, trial, read_back)
    flaw = next(filter(None, judge.flaws(saves, read_back)), None)
    resumed = any(stretch.position for stretch in judge.stretches)
    return Judgement(flaw, resumed, judge.rounded, caveats=saves.caveats)


class _Judge:
    def __init__(self, baseline: Baseline, trial: Trial, noise: Noise | None) -> None:
        self._baseline, self._trial, self._noise = baseline, trial, noise
        self.rounded = False
        self.stretches = list(self._locate())
        # A copy of the weights may be scratch space. It is state if it is still wrong at the end.
        last = self._pairs(self.stretches[-1]).values() if self.stretches else ()
        ends = [pairs[-1] for pairs in last if pairs]
        self._wrong_at_the_end = {key for a, b in ends for key in differing(a.state, b.state)}

    def flaws(self, saves: Saves, read_back: Collection[str]) -> Iterator[Flaw | None]:
        """A cause comes before its effects."""
        for number, stretch in enumerate(self.stretches):
            yield self._compare(stretch, number)
            yield saves.passed_over(stretch.start, stretch.position) if number else None
            saves.add(stretch.start, stretch.position - stretch.warm_up)
        yield bad_end(self._trial)
        yield self._wrong_length()
        exactly = not (self.rounded or self._noise)
        yield check_files(self._baseline, self._trial, read_back, exactly)

    def _locate(self) -> Iterator[_Stretch]:
        known = {}
        for place, life in self._baseline.lives.items():
            kind = life.updates[0].optimizer
            final = [dataclasses.replace(life.final, optimizer=kind)] if life.final else []
            known[place] = [*life.updates, *final]
        own: dict[tuple[Place, int], Update] = {}
        saved: set[int] = set()
        for start in self._trial.starts:
            position, warm_up = locate(start, known, saved) if own else (0, 0)
            earlier = {place: own[place, position] for place in start if (place, position) in own}
            yield (stretch := _Stretch(start, position, warm_up, earlier))
            for place in start:
                for at, update in enumerate(stretch.updates(place), position):
                    own[place, at] = update
                    if at < len(known.get(place, ())):
                        known[place][at] = update
            saves = saves_of(self._trial, start)
            saved |= {position - warm_up + save.position for save in saves if save.is_binary}

    def _pairs(self, stretch: _Stretch) -> dict[Place, list[Pair]]:
        pairs = {}
        for place in stretch.start.keys() & self._baseline.lives.keys():
            expected, life, found = (
                self._baseline.lives[place],
                stretch.start[place],
                stretch.updates(place),
            )
            pairs[place] = list(zip(expected.updates[stretch.position :], found, strict=False))
            ends_there = stretch.position + len(found) == len(expected.updates)
            is_last = stretch is self.stretches[-1] and life.generation == len(self._trial.fired)
            if ends_there and is_last and expected.final and life.final:
                pairs[place].append((expected.final, life.final))
        return dict(sorted(pairs.items()))

    def _compare(self, stretch: _Stretch, number: int) -> Flaw | None:
        step = self._baseline.step(stretch.position)
        context = f"after {'the' if number < 2 else 'a second'} resume at step {step}"
        context = context if number else "after the fault"
        pairs = self._pairs(stretch)
        if self.rounded or self._noise:
            restored = {p: [(u, stretch.updates(p)[0])] for p, u in stretch.saved_state.items()}
            wrong = {place: self._not_restored(*pair) for place, [pair] in restored.items()}
            if wrong := {place: keys for place, keys in wrong.items() if keys}:
                return self._blame(stretch, restored, 0, wrong, context)
        for at in range(max(map(len, pairs.values()), default=0)):
            here = {place: of_place[at] for place, of_place in pairs.items() if at < len(of_place)}
            try:
                wrong = self._wrong_keys(here, is_first=not at)
                if wrong and number and at < _UPDATES_THAT_MAY_ROUND and self._rounds(here, wrong):
                    self.rounded, wrong = True, {}
            except UnreadableError as error:
                message = f"step {step + at} differs {context}, but by how much is unknown: {error}"
                return Flaw("state", "unknown", message, verdict="inconclusive")
            if not wrong:
                continue
            if not number and min(b.t for _, b in here.values()) < self._trial.fired.get(0, 1e99):
                flaw = self._blame(stretch, pairs, at, wrong, "before any fault")
                message = f"the job differs from itself at times: {flaw.message}"
                return Flaw("repeatable", "rarely", message, verdict="inconclusive")
            flaw = self._blame(stretch, pairs, at, wrong, context)
            if self.rounded and flaw.kind in ("gradients", "other", "buffers"):
                message = f"{context}, rounding grew into more: {flaw.message}"
                return Flaw("state", "drift", message, verdict="inconclusive")
            return flaw
        return None

    def _state_keys(self, expected: Update, found: Update) -> list[str]:
        keys = differing(expected.state, found.state)
        return [key for key in keys if key in self._wrong_at_the_end or key[:6] != "other/"]

    def _not_restored(self, saved: Update, found: Update) -> list[str]:
        """However far a run has drifted, a resume must bring back its own bits."""
        return of_part(self._state_keys(saved, found), "weights", "optimizer", "lr", "other")

    def _wrong_keys(self, here: dict[Place, Pair], is_first: bool) -> dict[Place, list[str]]:
        wrong = {}
        for place, (expected, found) in here.items():
            keys = self._state_keys(expected, found)
            if is_first:
                # What was logged before the save is not logged again.
                in_both = expected.state.keys() & found.state.keys()
                keys = [key for key in keys if key in in_both or part_of(key) not in _LOGGED]
            if self._noise:
                keys = self._noise.beyond(expected, found, keys)
            else:
                keys = [key for key in keys if key not in self._baseline.varying]
            if self.rounded:
                keys = of_part(
                    keys, "lr", "samples", *([] if is_drift(expected, found) else ["gradients"])
                )
            has_drifted = self.rounded or self._noise
            if keys or (has_drifted and self._has_another_batch(expected, found)):
                wrong[place] = keys
        return wrong

    def _has_another_batch(self, expected: Update, found: Update) -> bool:
        """By the first input alone. A later one, such as a hidden state, may have drifted."""
        first = set(of_part(expected.clues, "inputs")[:1]) - self._baseline.varying_clues
        return any(found.clues.get(key) != expected.clues[key] for key in first)

    def _rounds(self, here: dict[Place, Pair], wrong: dict[Place, list[str]]) -> bool:
        if len(here) < 2 or self._noise or self.rounded:
            return False
        parts = {part_of(key) for keys in wrong.values() for key in keys}
        if parts - {"metrics"} != {"gradients"}:
            return False
        if any(self._has_another_batch(*pair) for pair in here.values()):
            return False
        return all(is_rounding(*here[place]) for place in wrong)

    def _blame(
        self,
        stretch: _Stretch,
        pairs: dict[Place, list[Pair]],
        at: int,
        wrong: dict[Place, list[str]],
        context: str,
    ) -> Flaw:
        """One rank's wrong state makes the gradients of all differ."""
        suspects = []
        for place, keys in wrong.items():
            so_far, later = pairs[place][: at + 1], pairs[place][at + 1 :]
            evidence = Evidence(self._baseline, place, stretch.position, so_far, keys, later)
            suspects.append(evidence.cause())
        return diverged("state", min(suspects, key=lambda suspect: suspect[0])[1], context)

    def _wrong_length(self) -> Flaw | None:
        baseline, last = self._baseline, self.stretches[-1] if self.stretches else None
        for place, expected in baseline.lives.items():
            end = last.position + len(last.updates(place)) if last else 0
            if end < len(expected.updates):
                message = f"the job exited with code 0 at step {baseline.step(end)}"
                message += f", with {plural(baseline.steps[-1] - baseline.step(end), 'step')} to go"
                return Flaw("recovered", "early", f"ended early: {message}")
            if extra := end - len(expected.updates):
                message = f"the job made {plural(extra, 'update')} more than with no fault"
                return Flaw("recovered", "late", f"trained too long: {message}")
        return None
