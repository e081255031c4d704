"""Judging a trial whose replicas heal from each other, under `lossy`.

Such a job drops a lost replica's data, so it never equals the baseline. Its replicas must agree.
"""

import itertools
import json
from collections import Counter
from collections.abc import Iterator

from unscathed.comparison.checks.findings import Flaw, Judgement, bad_end, diverged, divergence_at
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.processes import ProcessRecord, Update
from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.inferred.values import differing, of_part

_SHARED = ("weights", "optimizer", "lr", "other")


def judge_healing(baseline: Baseline, trial: Trial) -> Judgement:
    replicas = _Replicas(trial, _private(baseline.second))
    samples, usual = _samples(trial), _samples(baseline.second)
    flaws = itertools.chain(
        replicas.flaws(baseline), [bad_end(trial), replicas.unfinished(baseline)]
    )
    flaw = next(filter(None, flaws), None) or _repeats(samples, usual)
    healed = any(process.generation for process in trial.training)
    return Judgement(
        flaw, healed, samples_lost=max(usual.total() - samples.total(), 0) if usual else None
    )


def why_replicas_differ(baseline: Baseline) -> str | None:
    for trial in (baseline.first, baseline.second):
        if len({process.cell for process in trial.training}) < 2:
            return "with no fault, only one replica made a step"
        if flaw := _Replicas(trial, _private(trial)).differing_ends(baseline):
            return f"with no fault, the replicas differ: {flaw.message}"
    return None


def _private(trial: Trial) -> set[str]:
    """The copies that differ between replicas with no fault."""
    ends = itertools.combinations(trial.training, 2)
    pairs = ((_end(a), _end(b)) for a, b in ends if a.rank == b.rank)
    return {key for a, b in pairs for key in of_part(differing(a.state, b.state), "other")}


def _end(process: ProcessRecord) -> Update:
    return process.final or process.updates[-1]


def _weights(update: Update) -> tuple[str, ...]:
    return tuple(update.state[key] for key in of_part(update.state, "weights"))


class _Replicas:
    def __init__(self, trial: Trial, private: set[str]) -> None:
        self._trial, self._private = trial, private
        self._last = {process.place: process for process in trial.training}
        # By rank and weights: each update that started from those, with its position and process.
        self._alike: dict[tuple[int, tuple[str, ...]], list[tuple[int, ProcessRecord, Update]]] = {}
        self._positions: dict[int, int | None] = {}
        for process in sorted(trial.training, key=lambda process: process.updates[0].t):
            twins = self._alike.get((process.rank, _weights(process.updates[0])))
            position = twins[0][0] if twins else None if process.generation else 0
            self._positions[id(process)] = position
            for at, update in enumerate(process.updates, position or 0):
                self._alike.setdefault((process.rank, _weights(update)), []).append(
                    (at, process, update)
                )

    def flaws(self, baseline: Baseline) -> Iterator[Flaw | None]:
        for process in self._trial.training:
            for number, update in enumerate(process.updates):
                yield self._disagreement(
                    baseline, process, update, is_heal=process.generation > 0 == number
                )
        if not self._trial.bad_end:
            yield self.differing_ends(baseline)

    def _disagreement(
        self, baseline: Baseline, process: ProcessRecord, update: Update, is_heal: bool
    ) -> Flaw | None:
        alike = self._alike[process.rank, _weights(update)]
        twins = [(at, twin) for at, other, twin in alike if other.cell != process.cell]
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
        return diverged("replicas", found, context)

    def _positions_before(self, process: ProcessRecord, t: float) -> int:
        alike = (
            entry
            for (rank, _), entries in self._alike.items()
            if rank == process.rank
            for entry in entries
        )
        return max((at for at, _, update in alike if update.t < t), default=0)

    def _unhealed(self, baseline: Baseline, process: ProcessRecord, update: Update) -> Flaw:
        others = [
            o for o in self._trial.training if o.rank == process.rank and o.cell != process.cell
        ]
        if not any(other.times[-1] > process.times[0] for other in others):
            message = (
                "the other replicas had ended before the lost one was back. Give it more steps"
            )
            return Flaw("replicas", "late", message, verdict="inconclusive")
        peer = min(
            (u for other in others for u in other.updates), key=lambda u: abs(u.t - update.t)
        )
        at = next(at for at, _, u in self._alike[process.rank, _weights(peer)] if u is peer)
        keys = self._keys(peer, update) or of_part(peer.state, "weights")
        found = divergence_at(baseline.step(at), process.place, keys, peer.state, update.state)
        return diverged("replicas", found, "right after its heal")

    def _keys(self, expected: Update, found: Update) -> list[str]:
        keys = of_part(differing(expected.state, found.state), *_SHARED)
        return [key for key in keys if key not in self._private]

    def differing_ends(self, baseline: Baseline) -> Flaw | None:
        processes = sorted(self._last.values(), key=lambda process: process.generation)
        for a, b in itertools.combinations(processes, 2):
            x, y = (a.final, b.final) if a.final and b.final else (a.updates[-1], b.updates[-1])
            if a.rank == b.rank and (keys := self._keys(x, y)):
                found = divergence_at(baseline.steps[-1], b.place, keys, x.state, y.state)
                return diverged("replicas", found, f"at the end, against replica {a.cell}")
        return None

    def unfinished(self, baseline: Baseline) -> Flaw | None:
        for index in self._trial.fired:
            cell = self._trial.triggers[index].cell
            if not any(
                process.cell == cell and process.generation > index
                for process in self._trial.training
            ):
                return Flaw("recovered", "early", f"replica {cell} made no step after its restart")
        end = 1 + max((at for alike in self._alike.values() for at, _, _ in alike), default=-1)
        if end < baseline.updates:
            message = f"ended early: the job exited with code 0 at step {baseline.step(end)}"
            return Flaw("recovered", "early", message)
        return None


def _samples(trial: Trial) -> Counter[tuple[int, str]]:
    """By rank, since the ranks of one replica may share a batch. A retried step counts once."""
    counts = Counter[tuple[int, str]]()
    for process in trial.training:
        for update in (*process.updates, *([process.final] if process.final else ())):
            logged = (json.loads(update.state[key]) for key in of_part(update.state, "samples"))
            counts.update({(process.rank, sample) for ids in logged for sample in ids})
    return counts


def _repeats(samples: Counter[tuple[int, str]], usual: Counter[tuple[int, str]]) -> Flaw | None:
    epochs = max(usual.values(), default=0)
    if repeated := [sample for (_, sample), count in samples.items() if count > epochs]:
        message = f"{len(repeated)} samples were trained on again, such as {min(repeated)}"
        return Flaw("samples", "repeated", message)
    return None
