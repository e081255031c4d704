"""`metrics`: logged values equal the baseline's, step by step."""

import struct
from collections.abc import Iterator

from unscathed.comparison.checks.protocol import (
    Check,
    Finding,
    Findings,
    skipped_if_lossy,
    unproven,
    wrong,
)
from unscathed.comparison.diffing.rules import Rules
from unscathed.comparison.history.history import Commit
from unscathed.comparison.history.run import StoredRun
from unscathed.core import TensorView
from unscathed.core.record.events import Membership
from unscathed.core.text import listing


def metrics(run: StoredRun) -> Findings:
    names: set[str] = set()
    losses = {
        (phase.plan.name, event.step, event.cell)
        for phase in run.target.phases
        for event in phase.of_type(Membership)
        if event.event == "shrink"
    }
    for reference, commit in run.pairs():
        names |= _names(reference)
        yield from _wrong_values(reference, commit, run.rules)
        if not commit.rolled_back:
            yield from _unlogged(reference, commit, losses)
    if not names and not run.shortfall():
        yield unproven("the baseline logged no metric")
    return f"equal to the baseline's at every step: {listing(sorted(names))}"


def _names(commit: Commit) -> set[str]:
    return {name for report in commit.reports.values() for name in report.metrics}


def _wrong_values(reference: Commit, commit: Commit, rules: Rules) -> Iterator[Finding]:
    first_logged: dict[str, list[str]] = {}
    for report in reversed(reference.reports.values()):
        first_logged |= report.metrics
    for (cell, rank), report in commit.reports.items():
        # The same rank's value where it has one: some jobs log each rank's own loss.
        twin = reference.reports.get((cell, rank))
        for name, found in report.metrics.items():
            expected = (twin.metrics if twin and name in twin.metrics else first_logged).get(name)
            if expected is None or expected == found:
                continue
            count = min(len(found), len(expected)) if commit.rolled_back else None
            if count is None and (cell, rank) in commit.struck:
                count = len(found)
            if not _agree(f"metrics/{name}", expected[:count], found[:count], rules):
                values = f"{', '.join(found)}, not {', '.join(expected)}"
                yield wrong(f"step {commit.step}, cell {cell} rank {rank}: {name} is {values}")


def _agree(label: str, expected: list[str], found: list[str], rules: Rules) -> bool:
    if expected == found:
        return True
    rule = rules.for_name(label)
    if rule is None or len(expected) != len(found):
        return False
    return rule.allows(_tensor(expected), _tensor(found))


def _tensor(values: list[str]) -> TensorView:
    return TensorView(
        struct.pack(f"<{len(values)}d", *map(float, values)), "float64", [len(values)]
    )


def _unlogged(
    reference: Commit, commit: Commit, losses: set[tuple[str, int, int]]
) -> Iterator[Finding]:
    if silence := reference.silence() or commit.silence():
        yield unproven(silence)
    # A struck rank may not have got to its logging.
    owing = {place: r for place, r in reference.reports.items() if place not in commit.struck}
    for name in sorted({name for r in owing.values() for name in r.metrics} - _names(commit)):
        yield unproven(f"{commit}: {name} was not logged")
    for (cell, rank), report in commit.reports.items():
        twin = owing.get((cell, rank))
        # Nor may the rest of a cell that is lost right after a commit.
        if twin and (commit.phase.plan.name, commit.step + 1, cell) not in losses:
            for name in sorted(twin.metrics.keys() - report.metrics.keys()):
                yield unproven(f"{commit}: cell {cell} rank {rank} did not log {name}")


CHECK = Check("metrics", 110, metrics, why_skipped=skipped_if_lossy)
