"""The one plan of a check whose run the report shows: its loss and its timeline."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from unscathed.comparison.history import Baseline, Expectations, InferredRun, Trial
from unscathed.core.record.result import Divergence
from unscathed.core.record.search import SEARCH_FILE, StoredSearch
from unscathed.harness.report.charts import Section
from unscathed.harness.report.curves import Curves, curves, logged, mean
from unscathed.harness.report.timeline import timeline

_Losses = Mapping[tuple[tuple[int, int], int], float | None]
"""By a rank's place, and the position of its update."""


def of_plan(folder: Path, number: int, at: Divergence | None) -> list[Section]:
    """Only this plan's run and the baseline are read, and nothing is judged again."""
    search = StoredSearch.load(folder / SEARCH_FILE)
    plan = search.plans[number - 1]
    usual = [Trial(folder / "baseline" / str(n)) for n in search.baselines[:2]]
    trial = Trial(folder / "target" / str(number), plan.faults, like=usual[1])
    run = InferredRun(Expectations(usual, search.job, set(), folder), trial, number)
    lines = [f"The target is plan {number}: {plan}."]
    if trial.has_rejoined:
        lines.append("It was ended early, once it was back on the baseline's track.")
    # Importing torch often takes far longer than all the steps of a small job.
    baseline = run.expected.baseline
    training_s = (baseline.step_s or math.inf) * baseline.steps[-1]
    return [replace(_curves(run, at), lines=lines), timeline(run, at, training_s / 3)]


def _curves(run: InferredRun, at: Divergence | None) -> Section:
    baseline = run.expected.baseline
    usual = {
        (place, position): update.loss
        for place, process in baseline.processes.items()
        for position, update in enumerate(process.updates)
    }
    made = _losses_that_lasted(run)
    end = max((baseline.step(position) for _, position in made), default=-1)
    metrics = {
        name: [point for point in points if point[0] <= end or not run.trial.has_rejoined]
        for name, points in logged(run.target).items()
    }
    # A loss that the job logs itself takes the place of ours.
    of_baseline = {**_by_step(usual, baseline), **logged(run.baseline)}
    of_target = {**_by_step(made, baseline), **{name: m for name, m in metrics.items() if m}}
    if not of_baseline and not of_target:
        return Section("curves", "Loss", "The record has no loss, and the job logged no metric.")
    resumes = {baseline.step(segment.position) for segment in run.segments if segment.generation}
    return curves(of_baseline, of_target, at, sorted(resumes))


def _losses_that_lasted(run: InferredRun) -> _Losses:
    losses: dict[tuple[tuple[int, int], int], float | None] = {}
    for segment in run.segments:
        # A resume undoes the later steps of all ranks, but a heal leaves the other replicas alone.
        if run.plan.contract != "lossy":
            losses = {key: loss for key, loss in losses.items() if key[1] < segment.position}
        for place, process in segment.start.items():
            # Those after it has rejoined the baseline are copies, which the job never made.
            made = process.updates[segment.warm_up : process.rejoined_at]
            losses |= {(place, at): update.loss for at, update in enumerate(made, segment.position)}
    return losses


def _by_step(losses: _Losses, baseline: Baseline) -> Curves:
    """The sum over a step's updates, as the mean over the ranks."""
    steps = defaultdict[int, dict[tuple[int, int], float]](dict)
    for (place, position), loss in losses.items():
        if loss is not None and position < baseline.updates:
            ranks = steps[baseline.step(position)]
            ranks[place] = ranks.get(place, 0.0) + loss
    points = [(step, mean(list(steps[step].values()))) for step in sorted(steps)]
    return {"loss": points} if points else {}
