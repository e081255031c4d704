"""Putting the page together."""

from collections.abc import Iterator
from pathlib import Path

import jinja2
from markupsafe import Markup

from unscathed.comparison.formats import reading_files
from unscathed.comparison.history import StoredRun
from unscathed.core.record.exploration import EXPLORATION_FILE, Exploration, ExplorationResult
from unscathed.core.record.result import Result
from unscathed.core.record.search import SearchResult
from unscathed.harness.report import coverage
from unscathed.harness.report.charts import Section, shorten
from unscathed.harness.report.curves import curves, logged
from unscathed.harness.report.divergence_map import divergence_map
from unscathed.harness.report.heat_map import heat_map
from unscathed.harness.report.scripts import scripts_for
from unscathed.harness.report.timeline import timeline
from unscathed.harness.results import headline
from unscathed.harness.results.summary import WORST_FIRST, aftermath
from unscathed.harness.scenarios.driver import OPTIONS_FILE
from unscathed.harness.search.exploring.outcome import smallest_plan

_LONGEST_TEXT = 2000
_MOST_FAULTS = 1000

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    # All text passes here, so none can be too long, steer its neighbours or fail to encode.
    finalize=lambda value: shorten(value, _LONGEST_TEXT) if type(value) is str else value,
)


def render(result: Result, folder: Path) -> str:
    """All of the page after its doctype."""
    plan: list[str] = []
    with reading_files():
        if isinstance(result, SearchResult):
            from unscathed.harness.report.checked import sections_of_check

            sections = list(sections_of_check(result, folder))
        else:
            sections = list(_sections_of_run(result, folder))
    if isinstance(result, ExplorationResult):
        exploration = Exploration.load(folder / EXPLORATION_FILE)
        plan = smallest_plan(exploration)
        # With no failure, the run in the folder is only an example.
        place = 0 if result.verdict == "pass" else len(sections)
        sections.insert(place, coverage.of_exploration(exploration))
    replayable = isinstance(result, SearchResult) or (folder / OPTIONS_FILE).exists()
    scripts = scripts_for([chart.figure for section in sections for chart in section.charts])
    return _TEMPLATES.get_template("page.html").render(
        result=result,
        reasons=headline.reasons(result, replayable=replayable),
        smallest_plan=plan,
        figures=headline.figures(result),
        sections=sections,
        families=getattr(result, "coverage", ()),
        notes=getattr(result, "notes", ()),
        checks=sorted(result.checks, key=lambda check: WORST_FIRST.index(check.verdict)),
        faults=[(str(fault), aftermath(fault)) for fault in result.faults[:_MOST_FAULTS]],
        scripts={name: Markup(text) for name, text in vars(scripts).items()},
    )


def _sections_of_run(result: Result, folder: Path) -> Iterator[Section]:
    run, at = StoredRun(folder), result.first_divergence
    yield timeline(run, at)
    yield curves(logged(run.baseline), logged(run.target), at)
    yield divergence_map(run, at)
    yield heat_map(folder)
