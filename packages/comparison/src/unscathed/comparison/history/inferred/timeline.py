"""Telling a trial in the events and commits that a job would have declared."""

import functools
import json
import math
from collections.abc import Sequence
from typing import Any

from unscathed.comparison.history.history import Commit, History, Item, Place, RankEvidence
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.saves import saves_of
from unscathed.comparison.history.inferred.segments import Segment
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.inferred.values import entry_of, name_of, of_part, part_of
from unscathed.comparison.history.phases import PhaseRecord
from unscathed.core.record.events import Checkpoint, End, Fired, Launch, Membership, Outcome
from unscathed.core.record.search import END_OUTCOMES

_A_MOMENT_S = 1e-6
_Steps = dict[int, dict[Place, list[Update]]]


class _InferredEvidence(RankEvidence):
    """What a rank recorded in the updates of one step. It is parsed only if a check asks."""

    def __init__(self, rank: int, updates: Sequence[Update]) -> None:
        self.shard, self._updates = f"rank{rank}", updates

    @functools.cached_property
    def items(self) -> dict[str, Item]:  # type: ignore[override]
        entries = (
            Item(entry_of(key, value), update.dump)
            for update in reversed(self._updates)
            for key, value in update.state.items()
            if part_of(key) not in ("samples", "metrics")
        )
        return {item.entry.label: item for item in entries}

    @functools.cached_property
    def samples(self) -> list[str]:  # type: ignore[override]
        # A step that was tried again before its update has logged its samples twice.
        logs = (
            [update.state[key] for key in of_part(update.state, "samples")]
            for update in self._updates
        )
        return [s for log in logs for s in sorted({s for ids in log for s in json.loads(ids)})]

    @functools.cached_property
    def metrics(self) -> dict[str, list[str]]:  # type: ignore[override]
        last = self._updates[-1].state
        return {name_of(key): [last[key]] for key in of_part(last, "metrics")}


class Timeline:
    """Builds the history of one trial, whose segments have been placed among the steps."""

    def __init__(self, trial: Trial, phase: PhaseRecord, baseline: Baseline) -> None:
        self._trial, self._phase, self._baseline = trial, phase, baseline
        self._commits: list[Commit] = []

    def of_resumes(self, segments: Sequence[Segment]) -> History:
        """For a job whose ranks all start again after a fault."""
        step = self._baseline.step
        for attempt, segment in enumerate(segments):
            processes = segment.start.values()
            self._add(Launch, min(process.times[0] for process in processes), "launch")
            # The first update is the earliest sign that the checkpoint has been loaded.
            loaded = min(process.updates[0].t for process in processes)
            self._add(Checkpoint, loaded, "resumed", step=step(segment.position), pid=0)
            self._add_saves(segment)
            steps = self._steps([segment])
            end = self._first_step_left_undone(segment) if segment is segments[-1] else math.inf
            # It had to take an older checkpoint, and a later start could read the newest again.
            if attempt and any(step(s.position) > max(steps) + 1 for s in segments[attempt + 1 :]):
                continue
            for number in (number for number in sorted(steps) if number < end):
                self._commit("commit", number, attempt, steps[number])
        if segments and all(surplus == 0 for surplus in self._surplus(segments[-1]).values()):
            self._finish(len(segments) - 1, segments[-1:], {})
        return self._history()

    def of_heals(self, segments: Sequence[Segment]) -> History:
        """For replicas that come back alone, and take the state of a live one."""
        for segment in segments:
            [process] = segment.start.values()
            self._add_saves(segment)
            if process.generation and not process.rank:
                who = {"step": self._baseline.step(segment.position), "cell": process.cell}
                self._add(Membership, process.times[0], "restart", **who)
                self._add(Membership, process.updates[0].t, "heal", **who)
        for index, t in self._trial.fired.items():
            fault = self._trial.faults[index]
            self._add(
                Membership, t + _A_MOMENT_S, "shrink", step=max(fault.step, 0), cell=fault.cell
            )
        steps = self._steps(segments)
        beyond = steps.pop(self._phase.plan.end_step, {})
        for number in sorted(steps):
            self._commit("commit", number, 0, steps[number])
        ends = (s.position + len(s.updates(place)) for s in segments for place in s.start)
        if max(ends, default=0) >= self._baseline.updates:
            self._finish(0, segments, beyond)
        return self._history()

    def _steps(self, segments: Sequence[Segment]) -> _Steps:
        """The updates by step and rank. Any past the baseline's last fall in the step after it."""
        steps: _Steps = {}
        for number, segment in enumerate(segments, 1):
            for place in segment.start:
                # After all replicas were lost, they make some steps again.
                later = (other.position for other in segments[number:] if place in other.start)
                redone_from = min((position for position in later if position), default=math.inf)
                for position, update in enumerate(segment.updates(place), segment.position):
                    if position >= redone_from:
                        break
                    of_step = steps.setdefault(self._baseline.step(position), {})
                    of_step.setdefault(place, []).append(update)
        return steps

    def _surplus(self, last: Segment) -> dict[Place, int]:
        """How many more updates each rank has made by its end than in the baseline."""
        usual = {place: len(process.updates) for place, process in self._baseline.processes.items()}
        if last.is_resized:
            usual = dict.fromkeys(last.start, self._baseline.updates)
        return {place: last.position + len(last.updates(place)) - usual[place] for place in usual}

    def _first_step_left_undone(self, last: Segment) -> float:
        """That of the rank which stopped soonest. Infinite if none stopped short."""
        short = (place for place, surplus in self._surplus(last).items() if surplus < 0)
        ends = (last.position + len(last.updates(place)) for place in short)
        return min(map(self._baseline.step, ends), default=math.inf)

    def _add_saves(self, segment: Segment) -> None:
        for save in saves_of(self._trial, segment.start):
            step = self._baseline.step(segment.origin + save.position)
            self._add(Checkpoint, save.events[-1][1].t, "saved", step=step, pid=0)

    def _finish(
        self, attempt: int, segments: Sequence[Segment], updates: dict[Place, list[Update]]
    ) -> None:
        for segment in segments:
            for place, process in segment.start.items():
                updates.setdefault(place, []).extend([process.final] if process.final else [])
        self._commit("finish", self._phase.plan.end_step, attempt, updates)

    def _commit(
        self, event: str, step: int, attempt: int, updates: dict[Place, list[Update]]
    ) -> None:
        t = min(
            (of_rank[-1].t for of_rank in updates.values() if of_rank), default=self._trial.ended
        )
        cells = sorted({cell for cell, _ in updates})
        outcome = self._add(Outcome, t, event, step=step, attempt=attempt, cells=cells)
        evidence: dict[Place, RankEvidence] = {
            place: _InferredEvidence(place[1], of_rank)
            for place, of_rank in updates.items()
            if of_rank
        }
        self._commits.append(Commit(self._phase, outcome, evidence, [], set()))

    def _add(self, kind: Any, t: float, event: str, **fields: object) -> Any:
        self._phase.events.append(
            added := kind(seq=0, t=t - self._trial.began, event=event, **fields)
        )
        return added

    def _history(self) -> History:
        trial, events = self._trial, self._phase.events
        for index, t in trial.fired.items():
            self._add(Fired, t, "fired", index=index)
        events.sort(key=lambda event: event.t)
        outcome, what = "finished", "exited with code 0"
        if launch := trial.bad_end:
            outcome, what = END_OUTCOMES[launch.outcome], launch.message
        self._add(End, trial.ended, "end", outcome=outcome, message=f"the job {what}")
        return History(self._phase.side, [self._phase], self._commits)
