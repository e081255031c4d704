"""Holding the state of a job that restarts against the baseline's, step by step."""

from unscathed.comparison.causes.suspects import Suspects, batches_before_resume
from unscathed.comparison.causes.wording import divergence_at
from unscathed.comparison.checks.protocol import Finding, Findings, diverged, note, unproven
from unscathed.comparison.checks.state.stale_save import stale_save
from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.inferred.segments import Segment
from unscathed.comparison.history.inferred.values import (
    differing,
    differing_in_both,
    name_of,
    of_part,
    part_of,
)
from unscathed.core.errors import UnreadableError
from unscathed.core.text import listing

_LOGGED = ("samples", "metrics")
# If these are wrong right after a resume, no kernel's rounding can be to blame.
_RESTORED = ("weights", "buffers", "optimizer", "lr", "scheduler")
# DDP sums in another order until it has rebuilt its buckets.
_UPDATES_THAT_MAY_ROUND = 2

Pair = tuple[Update, Update]


def inferred_state(run: InferredRun) -> Findings:
    states, numbers = _States(run), range(len(run.segments))
    # The check `resize` takes over from where the job has another size.
    unresized = [number for number in numbers if not run.segments[number].is_resized]
    for number in unresized:
        if finding := states.first_difference(number):
            yield stale_save(run, number, finding) or finding
    yield from filter(None, map(states.wrong_scheduler_or_scaler, numbers))
    yield from filter(None, map(states.unseeded_copy_lost, unresized))
    if run.is_resized:
        yield Finding("skipped", "the check resize compares the steps after a resize")
    else:
        yield from map(note, states.notes)
    return (
        f"each step {'is within the noise of' if run.expected.noise else 'equals'} the baseline's"
    )


class _States:
    def __init__(self, run: InferredRun) -> None:
        self._baseline = baseline = run.expected.baseline
        self._segments = segments = run.segments
        self._trial, self._noise = run.trial, run.expected.noise
        # A copy of the weights may be scratch space. It is state if it is still wrong at the end,
        # though the job has gone on updating it. If the job has not, it lies dormant.
        self._carried: set[str] = set()
        self._dormant: set[str] = set()
        # So too, a scheduler or a scaler may be set anew before its first use.
        self._wrong_controls: set[str] = set()
        for pairs in filter(None, self._pairs(segments[-1]).values() if segments else ()):
            for key in of_part(differing(pairs[-1][0].state, pairs[-1][1].state), "other"):
                has_moved = len({found.state.get(key) for _, found in pairs}) > 1
                (self._carried if has_moved else self._dormant).add(key)
            expected, found = next((pair for pair in reversed(pairs) if pair[0].clues), pairs[-1])
            clues = differing_in_both(expected.clues, found.clues)
            self._wrong_controls.update(of_part(clues, "scheduler", "scaler"))
        self._wrong_controls -= baseline.varying_clues
        for place, process in segments[-1].start.items() if segments else ():
            alike = (
                process.futures.items()
                & baseline.processes.get(place, baseline.leader).futures.items()
            )
            self._wrong_controls -= {f"{name}.last_epoch" for name, _ in alike}
        # Its next rate follows from the last one alone.
        self._wrong_controls.discard("scheduler/ExponentialLR.last_epoch")

    @property
    def notes(self) -> list[str]:
        names = sorted(name_of(key) for key in self._dormant - self._baseline.varying)
        which = listing(names, at_most=1)
        return [f"A restart loses {which}, which the job then does not use."] if names else []

    def first_difference(self, number: int) -> Finding | None:
        """The first difference in the segment of that number, named by its cause."""
        segment, context = self._segments[number], self._context(number)
        pairs = self._pairs(segment)
        if self._noise and (finding := self._not_restored(segment, context)):
            return finding
        for at in range(max(map(len, pairs.values()), default=0)):
            here = {place: of_place[at] for place, of_place in pairs.items() if at < len(of_place)}
            try:
                wrong = self._wrong_keys(here, segment.position + at, is_first=not at)
            except UnreadableError as error:
                step = self._baseline.step(segment.position + at)
                message = f"step {step} differs {context}, but by how much is unknown: {error}"
                return unproven(message, kind="unknown", ends_judging=True)
            if not wrong:
                continue
            if not number and min(b.t for _, b in here.values()) < self._trial.fired.get(0, 1e99):
                finding = self._blame(segment, pairs, at, wrong, "before any fault")
                message = f"the job differs from itself at times: {finding.message}"
                return unproven(message, kind="rarely", check="repeatable", ends_judging=True)
            finding = self._blame(segment, pairs, at, wrong, context)
            if at < _UPDATES_THAT_MAY_ROUND and _may_be_rounding(segment, finding, wrong):
                message = f"the ranks may have summed in another order: {finding.message}"
                return unproven(message, kind="rounding", ends_judging=True)
            return finding
        return None

    def wrong_scheduler_or_scaler(self, number: int) -> Finding | None:
        """A scheduler or a loss scaler that is wrong, and would take effect in a longer run."""
        segment = self._segments[number]
        for place, pairs in self._pairs(segment).items() if number else ():
            for expected, found in pairs[:1]:
                clues = differing_in_both(expected.clues, found.clues)
                keys = [key for key in clues if key in self._wrong_controls]
                if keys := [key for key in keys if not self._is_noisy(key, segment, place)]:
                    step = self._baseline.step(segment.position)
                    at = divergence_at(step, place, keys, expected.clues, found.clues)
                    return diverged(at, self._context(number))
        return None

    def unseeded_copy_lost(self, number: int) -> Finding | None:
        """A copy of the weights that differs between any two runs, and is lost in the resume.

        It cannot be held against the baseline's, but it can against this run's own.
        """
        segment = self._segments[number]
        for place, saved in segment.saved_state.items() if not self._noise else ():
            keys = differing_in_both(saved.state, segment.updates(place)[0].state)
            if lost := [key for key in keys if key in self._carried & self._baseline.varying]:
                message = (
                    f"the copy {name_of(lost[0])} is not restored {self._context(number)}, and "
                    "differs between runs with no fault too. Seed it, so that it can be judged"
                )
                return unproven(message, kind="unseeded")
        return None

    def _is_noisy(self, key: str, segment: Segment, place: Place) -> bool:
        """Under `tolerance` or after a resize, what came back as this very run had it is right."""
        saved = segment.saved_state.get(place)
        found = segment.updates(place)[0]
        has_drifted = self._noise or segment.is_resized
        return bool(has_drifted and saved and saved.clues.get(key) == found.clues.get(key))

    def _context(self, number: int) -> str:
        step = self._baseline.step(self._segments[number].position)
        if any(process.goes_on for process in self._segments[number].start.values()):
            return f"after the job went on from step {step}"
        resume = f"after {'the' if number < 2 else 'a second'} resume at step {step}"
        return resume if number else "after the fault"

    def _pairs(self, segment: Segment) -> dict[Place, list[Pair]]:
        pairs = {}
        for place in sorted(segment.start.keys() & self._baseline.processes.keys()):
            expected, process = self._baseline.processes[place], segment.start[place]
            found = segment.updates(place)
            pairs[place] = list(zip(expected.updates[segment.position :], found, strict=False))
            ends_there = segment.position + len(found) == len(expected.updates)
            is_last = segment is self._segments[-1] and process.generation == len(self._trial.fired)
            if ends_there and is_last and expected.final and process.final:
                pairs[place].append((expected.final, process.final))
        return pairs

    def _state_keys(self, expected: Update, found: Update) -> list[str]:
        keys = differing(expected.state, found.state)
        return [key for key in keys if key in self._carried or not key.startswith("other/")]

    def _not_restored(self, segment: Segment, context: str) -> Finding | None:
        """What the resume did not bring back of this run's own bits, however far it had drifted."""
        restored = {p: [(u, segment.updates(p)[0])] for p, u in segment.saved_state.items()}
        wrong = {}
        for place, [(saved, found)] in restored.items():
            keys = [key for key in self._state_keys(saved, found) if not _is_cut_off(key, found)]
            if keys := of_part(keys, "weights", "optimizer", "lr", "other"):
                wrong[place] = keys
        return self._blame(segment, restored, 0, wrong, context) if wrong else None

    def _wrong_keys(
        self, here: dict[Place, Pair], position: int, is_first: bool
    ) -> dict[Place, list[str]]:
        wrong = {}
        for place, (expected, found) in here.items():
            keys = self._state_keys(expected, found)
            if is_first:
                keys = [k for k in keys if not (_is_cut_off(k, found) or _is_cut_off(k, expected))]
            if self._noise:
                keys = self._noise.beyond(expected, found, keys)
            else:
                keys = [key for key in keys if not self._baseline.varies_at(place, position, key)]
            if keys or (self._noise and self._trained_on_another_batch(expected, found)):
                wrong[place] = keys
        return wrong

    def _trained_on_another_batch(self, expected: Update, found: Update) -> bool:
        """Whether the step's batch differs from the baseline's.

        Only the model's first input is compared, since a later one may be a hidden state that has
        drifted.
        """
        first = set(of_part(expected.clues, "inputs")[:1]) - self._baseline.varying_clues
        differs = any(found.clues.get(key) != expected.clues[key] for key in first)
        return differs and not batches_before_resume(expected, found)

    def _blame(
        self,
        segment: Segment,
        pairs: dict[Place, list[Pair]],
        at: int,
        wrong: dict[Place, list[str]],
        context: str,
    ) -> Finding:
        """The likeliest cause on any rank, since one's wrong state spoils the gradients of all."""
        suspects = []
        for place, keys in wrong.items():
            so_far, later = pairs[place][: at + 1], pairs[place][at + 1 :]
            differs = differing_in_both(so_far[-1][0].state, so_far[-1][1].state)
            dormant = [key for key in differs if key in self._dormant - self._baseline.varying]
            evidence = Suspects(
                self._baseline, place, segment.position, so_far, keys, later, dormant
            )
            suspects.append(evidence.cause())
        cause = min(suspects, key=lambda suspect: suspect[0])[1]
        is_sure = cause.part == "rng" or (not at and cause.part in _RESTORED)
        return diverged(cause, context, may_be_chance=not is_sure)


def _is_cut_off(key: str, first: Update) -> bool:
    """What the job logged before its save is not logged again after the resume."""
    return key not in first.state and (part_of(key) in _LOGGED or key.startswith("tracked/"))


def _may_be_rounding(segment: Segment, finding: Finding, wrong: dict[Place, list[str]]) -> bool:
    parts = {part_of(key) for keys in wrong.values() for key in keys}
    if parts - {"metrics"} != {"gradients"} or finding.kind not in ("gradients", "other"):
        return False
    return len(segment.start) > 2 and any(process.may_round for process in segment.start.values())
