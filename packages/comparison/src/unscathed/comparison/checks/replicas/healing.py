"""Judging a trial whose replicas heal from each other, under `lossy`.

Such a job drops a lost replica's data, so it never equals the baseline. Its replicas must agree.
"""

import itertools
from collections.abc import Iterator

from unscathed.comparison.causes.wording import divergence_at
from unscathed.comparison.checks.protocol import Finding, Findings, diverged, unproven, wrong
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.processes import ProcessRecord, Update
from unscathed.comparison.history.inferred.run import Expectations, InferredRun
from unscathed.comparison.history.inferred.segments import healing_segments
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.inferred.values import differing, of_part

_SHARED = ("weights", "optimizer", "lr", "other")


def healed_alike(run: InferredRun) -> Findings:
    baseline, trial = run.expected.baseline, run.trial
    replicas = _Replicas(trial, _private(baseline.second))
    yield from filter(None, replicas.findings(baseline))
    for index in () if trial.bad_end else trial.fired:
        cell, t = trial.faults[index].cell, trial.fired[index]
        was_lost = any(x.cell == cell and x.started > t for x in trial.log.launches)
        has_ended = any(x.cell == cell and x.ended > t for x in trial.log.launches)
        is_owed = was_lost or (has_ended and trial.faults[index].traits.kills)
        if is_owed and not any(p.cell == cell and p.generation > index for p in trial.training):
            yield wrong(f"replica {cell} made no step after its restart", check="recovered")
    return "the replicas agree after their heals"


def replicas_can_agree(expected: Expectations) -> Findings:
    for trial in expected.runs[:2]:
        if len({process.cell for process in trial.training}) < 2:
            yield unproven("with no fault, only one replica made a step", ends_judging=True)
        if finding := _Replicas(trial, _private(trial)).differing_ends(expected.baseline):
            message = f"with no fault, the replicas differ: {finding.message}"
            yield unproven(message, ends_judging=True)
    return ""


def _private(trial: Trial) -> set[str]:
    """The copies that differ between replicas with no fault."""
    ends = itertools.combinations(trial.training, 2)
    pairs = ((_end(a), _end(b)) for a, b in ends if a.rank == b.rank)
    return {key for a, b in pairs for key in of_part(differing(a.state, b.state), "other")}


def _end(process: ProcessRecord) -> Update:
    return process.final or process.updates[-1]


class _Replicas:
    def __init__(self, trial: Trial, private: set[str]) -> None:
        self._trial, self._private = trial, private
        self._last = {process.place: process for process in trial.training}
        # By rank and weights: each update that started from those, with its position and process.
        self._alike: dict[tuple[int, tuple[str, ...]], list[tuple[int, ProcessRecord, Update]]] = {}
        for segment in healing_segments(trial):
            [process] = segment.start.values()
            for at, update in enumerate(process.updates, segment.position):
                alike = self._alike.setdefault((process.rank, update.weights), [])
                alike.append((at, process, update))

    def findings(self, baseline: Baseline) -> Iterator[Finding | None]:
        for process in self._trial.training:
            for number, update in enumerate(process.updates):
                yield self._disagreement(
                    baseline,
                    process,
                    update,
                    is_heal=process.generation > 0 == number and not process.goes_on,
                )
        if not self._trial.bad_end:
            yield self.differing_ends(baseline)

    def _disagreement(
        self, baseline: Baseline, process: ProcessRecord, update: Update, is_heal: bool
    ) -> Finding | None:
        alike = self._alike[process.rank, update.weights]
        twins = [(at, twin) for at, other, twin in alike if other.cell != process.cell]
        if is_heal and self._trial.faults[process.generation - 1].stops_the_job:
            return self._lost_work(baseline, process, update)
        if is_heal:
            reached = self._positions_before(
                process, self._trial.fired.get(process.generation - 1, 0.0)
            )
            # A survivor may have been one update ahead of what both had committed.
            if not twins or max(at for at, _ in twins) < reached - 1:
                return self._unhealed(baseline, process, update)
        wrong = [(at, twin, self._keys(twin, update)) for at, twin in twins]
        if not wrong or not all(keys for _, _, keys in wrong):
            return None
        at, twin, keys = wrong[0]
        # It is the one that has just healed that is wrong.
        if any(o.generation > process.generation for _, o, u in alike if u is twin):
            return None
        found = divergence_at(baseline.step(at), process.place, keys, twin.state, update.state)
        context = "right after its heal" if is_heal else "against another replica"
        return diverged(found, context)

    def _lost_work(
        self, baseline: Baseline, process: ProcessRecord, first: Update
    ) -> Finding | None:
        """With no replica left alive, each must come back with the whole state of some save."""
        alike = self._alike[process.rank, first.weights]
        before = [(at, u) for at, other, u in alike if other.generation < process.generation]
        saves = {
            e.position
            for p in self._trial.training
            if not p.generation
            for e in p.files
            if e.binary
        }
        if not before:
            return self._unhealed(baseline, process, first)
        at, saved = before[0]
        if not at and len(saves) > 1:
            message = f"lost work: replica {process.cell} started again from step 0"
            return wrong(message, kind="lost")
        if keys := self._keys(saved, first):
            found = divergence_at(baseline.step(at), process.place, keys, saved.state, first.state)
            return diverged(found, "right after its resume")
        return None

    def _positions_before(self, process: ProcessRecord, t: float) -> int:
        alike = (
            entry
            for (rank, _), entries in self._alike.items()
            if rank == process.rank
            for entry in entries
        )
        return max((at for at, _, update in alike if update.t < t), default=0)

    def _unhealed(self, baseline: Baseline, process: ProcessRecord, update: Update) -> Finding:
        others = [
            o for o in self._trial.training if o.rank == process.rank and o.cell != process.cell
        ]
        if not any(other.times[-1] > process.times[0] for other in others):
            message = (
                "the other replicas had ended before the lost one was back. Give it more steps"
            )
            return unproven(message, kind="late", ends_judging=True)
        peer = min(
            (u for other in others for u in other.updates), key=lambda u: abs(u.t - update.t)
        )
        at = next(at for at, _, u in self._alike[process.rank, peer.weights] if u is peer)
        keys = self._keys(peer, update) or of_part(peer.state, "weights")
        found = divergence_at(baseline.step(at), process.place, keys, peer.state, update.state)
        return diverged(found, "right after its heal")

    def _keys(self, expected: Update, found: Update) -> list[str]:
        keys = of_part(differing(expected.state, found.state), *_SHARED)
        return [key for key in keys if key not in self._private]

    def differing_ends(self, baseline: Baseline) -> Finding | None:
        processes = sorted(self._last.values(), key=lambda process: process.generation)
        for a, b in itertools.combinations(processes, 2):
            x, y = (a.final, b.final) if a.final and b.final else (a.updates[-1], b.updates[-1])
            if a.rank == b.rank and (keys := self._keys(x, y)):
                found = divergence_at(baseline.steps[-1], b.place, keys, x.state, y.state)
                return diverged(found, f"at the end, against replica {a.cell}")
        return None
