"""Putting a resumed job's variables right: to prove a cause, or since their loss is allowed."""

import functools
import itertools
import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from unscathed.comparison.checks import Finding
from unscathed.comparison.formats import reading_files
from unscathed.comparison.history import InferredRun
from unscathed.comparison.verdicts import Repaired, can_be_proved
from unscathed.core.errors import UsageError
from unscathed.core.probe_config import Repair
from unscathed.core.record.search import REPAIRED, FaultPlan
from unscathed.core.text import listing
from unscathed.harness.search.checking.baselines import limits_like
from unscathed.harness.search.checking.evidence import drop_tensors
from unscathed.harness.search.checking.plan_runs import PlanRuns
from unscathed.harness.search.checking.recorder import Recorder

_MOST_TRIES = 24
# Of two that would each do, the earlier is kept. A scheduler also sets its optimizer's rate.
_LIKELIEST_FIRST = ("weights", "scheduler", "optimizer", "scaler", "other", "rng")


class Prover:
    def __init__(self, recorder: Recorder, runs: PlanRuns) -> None:
        self._recorder, self._runs = recorder, runs

    def allow(self, patterns: Sequence[str]) -> tuple[str, ...]:
        """From now on, each resume has what they match put right. Returns its names."""
        repair = self._capture(positions=(), allowed=patterns)
        indexes = Path(repair.folder).glob("index-*.jsonl")
        entries = [json.loads(line) for path in indexes for line in path.read_text().splitlines()]
        if not (names := sorted({name for entry in entries for name in entry["kept"]})):
            known = listing(sorted({name for e in entries for name in e["prints"]}), at_most=40)
            raise UsageError(
                f"--allow {listing(patterns)} matches none of the job's state: {known}."
            )
        self._recorder.allowing.append(repair)
        return tuple(names)

    def prove(
        self, plan: FaultPlan, run: InferredRun, problem: Finding, say: Callable[[str], None]
    ) -> None:
        if not can_be_proved(run, problem):
            return
        repair = self._capture([run.segments[-1].position], self._recorder.job.allow)
        numbers = itertools.count(1)

        @functools.cache
        def attempt(names: tuple[str, ...] | None) -> Repaired | None:
            if (number := next(numbers)) > _MOST_TRIES:
                return None
            tried = self._try(plan, run, REPAIRED.format(number), repair._replace(suspects=names))
            outcome = "equal" if tried.progress == 2 else "not equal"
            say(f"{listing(sorted(tried.names), at_most=6) or 'nothing'} put right: {outcome}")
            return tried

        everything = attempt(None)
        with reading_files():
            if everything and everything.progress > Repaired.of(run).progress:

                def suffices(names: list[str]) -> bool:
                    tried = attempt(tuple(sorted(names))) if names else None
                    return bool(tried and tried.progress >= everything.progress)

                parts = {name: suspect.part for name, suspect in everything.suspects.items()}
                _needed([], sorted(parts, key=lambda n: _LIKELIEST_FIRST.index(parts[n])), suffices)
        shutil.rmtree(repair.folder)

    def _try(self, plan: FaultPlan, run: InferredRun, control: str, repair: Repair) -> Repaired:
        limits = limits_like(self._recorder.job, run.expected.runs[:2], len(plan.faults) + 1)
        crash_state = self._runs.crash_states.of(plan.model_copy(update={"cold_restarts": False}))
        trial = self._recorder.run(
            run.folder, limits, plan, control, crash_state=crash_state, repair=repair
        )
        drop_tensors(trial.folder)
        with reading_files():
            return Repaired.of(InferredRun(self._runs.expected, trial, run.number))

    def _capture(self, positions: Sequence[int], allowed: Sequence[str]) -> Repair:
        recorder = self._recorder
        folder = Path(tempfile.mkdtemp(dir=recorder.installer.scratch))
        limits = limits_like(recorder.job, self._runs.expected.runs[:2], starts=2)
        recorder.capture(limits, Repair(str(folder), positions, allowed))
        return Repair(str(folder), None, allowed)


def _needed(kept: list[str], names: list[str], suffices: Callable[[list[str]], bool]) -> list[str]:
    """The fewest of `names` that suffice with `kept`, as all of them do. It halves them in turn."""
    if not names or suffices(kept):
        return []
    if len(names) == 1:
        return names
    first, second = names[: len(names) // 2], names[len(names) // 2 :]
    of_second = _needed([*kept, *first], second, suffices)
    return [*_needed([*kept, *of_second], first, suffices), *of_second]
