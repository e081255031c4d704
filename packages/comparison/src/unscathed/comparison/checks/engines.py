"""`engines`: every rollout sample came from the published weights."""

from collections.abc import Iterator

from unscathed.comparison.checks.protocol import Check, Finding, Findings, unproven, wrong_in
from unscathed.comparison.history.history import History
from unscathed.comparison.history.run import StoredRun
from unscathed.core.record.events import Published, Served
from unscathed.core.text import plural


def engines(run: StoredRun) -> Findings:
    for history in run.sides:
        yield from _problems(history)
    served = [event for phase in run.target.phases for event in phase.of_type(Served)]
    samples = sum(len(event.samples) for event in served)
    count = len({event.engine for event in served})
    return f"{plural(samples, 'sample')} from {plural(count, 'engine')} had the published weights"


def _problems(history: History) -> Iterator[Finding]:
    published: dict[int, str] = {}
    for phase in history.phases:
        generated: set[tuple[int, str]] = set()
        for event in phase.outline:
            if isinstance(event, Published):
                if event.digest == published.get(event.step - 1):
                    problem = f"the weights published for step {event.step} are the last step's"
                    yield wrong_in(phase.side, f"{phase}: {problem}")
                published[event.step] = event.digest
            elif isinstance(event, Served):
                generated |= {(event.step, sample) for sample in event.samples}
                what = f"{phase}, step {event.step}: engine {event.engine} served"
                if event.step not in published:
                    problem = f"{what} before that step's weights were published"
                    yield unproven(problem) if phase.hole else wrong_in(phase.side, problem)
                elif event.digest != published[event.step]:
                    yield wrong_in(phase.side, f"{what} {_what_instead(event, published)}")
                elif event.version != event.step:
                    yield wrong_in(phase.side, f"{what} the right weights, but as {_claim(event)}")
        for commit in history.lasting:
            if commit.phase is phase and not commit.is_final:
                used = {sample for report in commit.reports.values() for sample in report.samples}
                if not used:
                    yield unproven(f"{commit}: no samples were recorded")
                elif unserved := sorted(s for s in used if (commit.step, s) not in generated):
                    yield unproven(f"{commit}: no engine recorded that it served {unserved[0]}")


def _claim(event: Served) -> str:
    return "no version" if event.version is None else f"version {event.version}"


def _what_instead(event: Served, published: dict[int, str]) -> str:
    for step, digest in published.items():
        if digest == event.digest:
            return f"stale weights, those of step {step}, as {_claim(event)}"
    return f"weights that were never published, such as half-written ones, as {_claim(event)}"


CHECK = Check("engines", 120, engines)
