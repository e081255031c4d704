"""The sections of a `check`, whose record is of processes and not of cells."""

from collections.abc import Iterator
from pathlib import Path

from unscathed.comparison.trials.baseline import Baseline
from unscathed.comparison.trials.judge import Judge
from unscathed.comparison.trials.lives import Life
from unscathed.comparison.trials.saves import saves_of, templates_read
from unscathed.comparison.trials.trial import Place, Trial
from unscathed.core.record.search import SEARCH_FILE, Search, SearchResult
from unscathed.core.text import plural
from unscathed.harness.report import coverage
from unscathed.harness.report.charts import Chart, Section
from unscathed.harness.report.lanes import Mark, Span, draw


def sections_of_check(result: SearchResult, folder: Path) -> Iterator[Section]:
    search = Search.load(folder / SEARCH_FILE)
    # The result has the faults of the plan that it describes, and none if no plan was judged.
    shown = int(result.faults[0].phase) if result.faults else 0
    tried = search.plans[: search.tried] if shown else ()
    trials = [Trial(folder / "target" / str(n), p.triggers) for n, p in enumerate(tried, 1)]
    yield coverage.of_check(search.plans, list(_outcomes(search, folder, trials)))
    if shown:
        yield _timeline(trials[shown - 1], f"Plan {shown}: {tried[shown - 1]}.")


def _outcomes(search: Search, folder: Path, trials: list[Trial]) -> Iterator[str]:
    if not trials:
        return
    runs = [Trial(folder / "baseline" / str(number)) for number in search.baselines[:2]]
    judge, read_back = Judge(Baseline(*runs), search.job.contract), templates_read(trials)
    for trial in trials:
        if flaw := judge.judge(trial, read_back).flaw:
            yield flaw.verdict
        else:
            yield "pass" if len(trial.fired) == len(trial.triggers) else "never struck"


def _timeline(trial: Trial, caption: str) -> Section:
    has_replicas = any(life.cell for life in trial.lives)

    def lane(place: Place) -> str:
        return f"replica {place[0]} " * has_replicas + f"rank {place[1]}"

    spans = [span for life in trial.lives for span in _spans(life, lane(life.place), trial.began)]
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
    places = {life.place for life in trial.training} | {(t.cell, t.rank) for t in trial.triggers}
    figure = draw([lane(place) for place in sorted(places)], spans, marks, "seconds")
    return Section("timeline", "Timeline", caption, [Chart(figure)])


def _spans(life: Life, lane: str, began: float) -> Iterator[Span]:
    # A launcher or a data loader's worker has the rank of the process that trains.
    if not life.updates:
        return
    born, first, last = (t - began for t in (life.times[0], life.updates[0].t, life.times[-1]))
    updates = plural(len(life.updates), "update")
    yield Span("starting", lane, born, first, "until its first update")
    yield Span("training", lane, first, last, updates)
