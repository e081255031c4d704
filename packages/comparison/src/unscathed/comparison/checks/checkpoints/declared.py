"""Whether a declared resume used the newest finished checkpoint, and restored what was saved."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from unscathed.comparison.causes.differences import Tensors, find_differences
from unscathed.comparison.causes.divergence import advice, first_cause, summary
from unscathed.comparison.checks.protocol import Finding, Findings, unproven, wrong_in
from unscathed.comparison.history.history import Commit, History
from unscathed.comparison.history.phases import PhaseRecord
from unscathed.comparison.history.run import StoredRun
from unscathed.core.errors import UnreadableError
from unscathed.core.record.events import AnyEvent, Checkpoint, Launch, Outcome
from unscathed.core.record.result import Divergence

# Where a job that drops data by design keeps its place in that data.
_LOSSY_PARTS = ("inputs", "rng", "other")


@dataclass
class _Save:
    savers: set[int] = field(default_factory=set)
    busy: set[int] = field(default_factory=set)
    # The job went on from it, so no other process was still to begin it.
    passed: bool = False


class _Saves:
    """A save has finished once every process that takes part in it has ended it."""

    def __init__(self, most_savers: int = 0) -> None:
        self._most_savers = most_savers
        self._start = 0
        self._saves: defaultdict[tuple[int, int], _Save] = defaultdict(_Save)

    def note(self, event: AnyEvent) -> None:
        if event.event in ("launch", "resumed"):
            self._start += 1
        elif isinstance(event, Checkpoint):
            save = self._saves[self._start, event.step]
            save.savers.add(event.pid)
            (save.busy.add if event.event == "saving" else save.busy.discard)(event.pid)
        elif isinstance(event, Outcome) and event.event == "commit":
            if (self._start, event.step) in self._saves:
                self._saves[self._start, event.step].passed = True
        elif event.event == "end" and event.outcome == "finished":
            for (start, _), save in self._saves.items():
                save.passed |= start == self._start

    def most_savers(self) -> int:
        return max((len(save.savers) for save in self._saves.values()), default=0)

    def begun(self) -> set[int]:
        return {step for _, step in self._saves}

    def finished(self) -> set[int]:
        # If a crash came before every process had begun, the one that writes may be among them.
        return {
            step
            for (_, step), save in self._saves.items()
            if not save.busy and (save.passed or len(save.savers) >= self._most_savers)
        }


def checkpoints(run: StoredRun) -> Findings:
    for history in run.sides:
        if finding := next(_wrong_starts(history), None):
            yield finding
            break
    # Each side is held to its own past, since a resume that both get wrong leaves them equal.
    for history in reversed(run.sides):
        yield from _wrong_restores(history, run)
    events = (event for phase in run.target.phases for event in phase.of_type(Checkpoint))
    if any(event.event == "resumed" and event.step for event in events):
        return "every resume used the newest finished checkpoint"
    return "no start passed over a finished checkpoint"


def _wrong_starts(history: History) -> Iterator[Finding]:
    saves = _Saves()
    for phase in history.phases:
        for event in phase.outline:
            saves.note(event)
    most_savers = saves.most_savers()
    saves = _Saves(most_savers)
    for phase in history.phases:
        saves = saves if phase.plan.resume else _Saves(most_savers)
        yield from _problems(phase, saves)


def _problems(phase: PhaseRecord, saves: _Saves) -> Iterator[Finding]:
    owes_resume = phase.plan.resume
    launches = 0
    for event in phase.outline:
        saves.note(event)
        if isinstance(event, Launch):
            launches += 1
            owes_resume |= launches > 1
        elif isinstance(event, Checkpoint) and event.event == "resumed":
            owes_resume = False
            yield from _wrong_choice(phase, event.step, saves)
        elif isinstance(event, Outcome) and owes_resume:
            yield unproven(f"{phase}: the job did not say where it resumed from")
    ended_well = phase.end and phase.end.outcome == "finished"
    if ended_well and phase.plan.save and phase.plan.end_step not in saves.finished():
        yield unproven(f"{phase}: no save was recorded after step {phase.plan.end_step - 1}")


def _wrong_choice(phase: PhaseRecord, step: int, saves: _Saves) -> Iterator[Finding]:
    newest = max(saves.finished(), default=0)
    if step < newest:
        start = f"resumed from the checkpoint for step {step}" if step else "started from nothing"
        problem = f"{phase}: the job {start}, though the checkpoint for step {newest} was finished"
        yield wrong_in(phase.side, problem)
    # A save can finish on disk just before the crash that keeps it out of the record.
    elif step > newest and step not in saves.begun():
        yield unproven(f"{phase}: the job resumed at step {step}, for which no save was recorded")


def _wrong_restores(history: History, run: StoredRun) -> Iterator[Finding]:
    for before, phase in itertools.pairwise(history.phases):
        saved = history.final(before)
        if saved is None or not phase.plan.resume:
            continue
        for commit in (c for c in history.commits if c.phase is phase and c.step == saved.step):
            if silence := saved.silence() or commit.silence():
                yield unproven(silence)
            try:
                at = _first_change(saved, commit, run)
            except UnreadableError as error:
                yield unproven(f"{commit}: the tolerance contract needs full tensors, but {error}")
                continue
            if at:
                problem = f"{phase} did not resume with the state that {before} ended with"
                yield wrong_in(phase.side, f"{problem}: {summary(at)}{advice(commit, at)}", at)


def _first_change(saved: Commit, commit: Commit, run: StoredRun) -> Divergence | None:
    """Only what the final state has is compared, since a step records more than state."""
    by_shard = {report.shard: report.in_scope("shard") for report in saved.reports.values()}
    parts = {item.entry.part for report in saved.reports.values() for item in report.items.values()}
    if run.plan.contract == "lossy":
        parts.difference_update(_LOSSY_PARTS)
    tensors = Tensors()
    changes = {}
    for place, report in commit.reports.items():
        twin = saved.reports.get(place)
        held = by_shard.get(report.shard, {}) | (twin.in_scope("rank") if twin else {})
        # A second reading of a value has another key, and `finish` after `begin_step` makes one.
        expected = {
            key: item
            for key, item in held.items()
            if key == item.entry.label and item.entry.part in parts
        }
        found = find_differences(expected, report.items, run.rules, tensors)
        if kept := [d for d in found if d.expected and (d.found or not commit.rolled_back)]:
            changes[place] = kept
    if not changes:
        return None
    at = first_cause(commit, changes)
    return at.model_copy(update={"equal": tuple(part for part in at.equal if part in parts)})
