"""Putting the page together."""

from pathlib import Path

import jinja2
from markupsafe import Markup

from unscathed.comparison.formats import reading_files
from unscathed.comparison.history import read_run
from unscathed.comparison.verdicts import holds_check
from unscathed.core.faults.wording import in_words
from unscathed.core.record.exploration import EXPLORATION_FILE, Exploration
from unscathed.core.record.result import Result, SearchResult
from unscathed.harness.report import coverage
from unscathed.harness.report.charts import Section, shorten
from unscathed.harness.report.curves import curves, logged
from unscathed.harness.report.divergence_map import divergence_map
from unscathed.harness.report.heat_map import heat_map
from unscathed.harness.report.scripts import scripts_for
from unscathed.harness.report.shown_plan import of_plan
from unscathed.harness.report.timeline import timeline
from unscathed.harness.results.reasons import aftermath, checks_to_show, reasons_for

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
    with reading_files():
        sections = _of_check(result, folder) if holds_check(folder) else _of_run(result, folder)
    scripts = scripts_for([chart.figure for section in sections for chart in section.charts])
    return _TEMPLATES.get_template("page.html").render(
        result=result,
        reasons=reasons_for(result, folder),
        figures=_figures(result),
        sections=sections,
        families=getattr(result, "coverage", ()),
        notes=getattr(result, "notes", ()),
        checks=checks_to_show(result),
        faults=[(in_words(fault), aftermath(fault)) for fault in result.faults[:_MOST_FAULTS]],
        scripts={name: Markup(text) for name, text in vars(scripts).items()},
    )


def _of_run(result: Result, folder: Path) -> list[Section]:
    run, at = read_run(folder), result.first_divergence
    metrics = curves(logged(run.baseline), logged(run.target), at)
    sections = [timeline(run, at), metrics, divergence_map(run, at), heat_map(folder)]
    if (explored := folder / EXPLORATION_FILE).exists():
        # With no failure, the run in the folder is only an example.
        place = 0 if result.verdict == "pass" else len(sections)
        sections.insert(place, coverage.of_exploration(Exploration.load(explored)))
    return sections


def _of_check(result: Result, folder: Path) -> list[Section]:
    assert isinstance(result, SearchResult)
    # The result has the faults of the plan that it describes, and none if no plan was judged.
    at = result.first_divergence
    shown = of_plan(folder, int(result.faults[0].phase), at) if result.faults else []
    return [*shown, coverage.of_check(result)]


def _figures(result: Result) -> list[tuple[str, str]]:
    found = [("Contract", str(result.contract))]
    if isinstance(result, SearchResult):
        tried, planned = result.plans_tried, result.plans_planned
        of_all = f" of {planned:,}" if planned > tried else ""
        found += [("CUDA", "Emulated on the CPU")] * result.emulated_cuda
        return [*found, ("Plans tried", f"{tried:,}{of_all}")]
    if result.faults:
        struck = sum(fault.fired for fault in result.faults)
        found.append(("Faults struck", f"{struck:,} of {len(result.faults):,}"))
    if result.step_s is not None:
        found.append(("Ordinary step", f"{result.step_s:.2g} s"))
    if stalls := [f.stall_s for f in result.faults if f.stall_s and not f.traits.stops_nothing]:
        found.append(("Longest stall", f"{max(stalls):.2f} s"))
    if result.faults and result.goodput is not None:
        found.append(("Goodput", f"{result.goodput:.0%}"))
    return found
