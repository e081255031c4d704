"""The sections of a `check`, whose record is of processes and not of cells."""

from collections.abc import Iterator
from pathlib import Path

from unscathed.comparison.history import Place, ProcessRecord, Trial, saves_of
from unscathed.comparison.verdicts import Tried, read_check
from unscathed.core.record.search import SearchResult
from unscathed.core.text import plural
from unscathed.harness.report import coverage
from unscathed.harness.report.charts import Chart, Section
from unscathed.harness.report.lanes import Mark, Span, draw


def sections_of_check(result: SearchResult, folder: Path) -> Iterator[Section]:
    stored = read_check(folder)
    yield coverage.of_check(stored.search.plans, list(map(_outcome, stored.tried)))
    # The result has the faults of the plan that it describes, and none if no plan was judged.
    if result.faults:
        shown = stored.tried[int(result.faults[0].phase) - 1]
        yield _timeline(shown.trial, f"Plan {shown.number}: {shown.plan}.")


def _outcome(one: Tried) -> str:
    if flaw := one.judgement.flaw:
        return flaw.verdict
    return "pass" if one.has_struck else "never struck"


def _timeline(trial: Trial, caption: str) -> Section:
    has_replicas = any(process.cell for process in trial.processes)

    def lane(place: Place) -> str:
        return f"replica {place[0]} " * has_replicas + f"rank {place[1]}"

    spans = [
        span
        for process in trial.processes
        for span in _spans(process, lane(process.place), trial.began)
    ]
    marks = []
    for start in trial.starts:
        for save in saves_of(trial, start):
            cell, last = save.events[-1]
            about = f"{plural(len(save.events), 'change')} to files, the last to {last.path}"
            marks.append(Mark("checkpoint", lane((cell, last.rank)), last.t - trial.began, about))
    for index, trigger in enumerate(trial.triggers):
        if index in trial.fired:
            t = trial.fired[index] - trial.began
            marks.append(Mark("fault", lane((trigger.cell, trigger.rank)), t, str(trigger)))
    places = {process.place for process in trial.training} | {
        (t.cell, t.rank) for t in trial.triggers
    }
    figure = draw([lane(place) for place in sorted(places)], spans, marks, "seconds")
    return Section("timeline", "Timeline", caption, [Chart(figure)])


def _spans(process: ProcessRecord, lane: str, began: float) -> Iterator[Span]:
    # A launcher or a data loader's worker has the rank of the process that trains.
    if not process.updates:
        return
    born, first, last = (
        t - began for t in (process.times[0], process.updates[0].t, process.times[-1])
    )
    updates = plural(len(process.updates), "update")
    yield Span("starting", lane, born, first, "until its first update")
    yield Span("training", lane, first, last, updates)
