"""What the checks read: a plan, and the histories of a baseline and a target."""

import contextlib
import gc
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from unscathed.comparison.diffing.rules import Rules
from unscathed.comparison.history.declared import read_histories
from unscathed.comparison.history.history import Commit, History
from unscathed.comparison.history.phases import PhaseRecord
from unscathed.core.errors import UnreadableError, UsageError
from unscathed.core.record.base import SIDES
from unscathed.core.record.plan import PLAN_FILE, RunPlan


@dataclass
class StoredRun:
    """A run with faults, beside the run with none that it must equal. Checks read only this."""

    folder: Path
    plan: RunPlan
    baseline: History
    target: History
    rules: Rules = field(default_factory=Rules)

    @property
    def sides(self) -> tuple[History, History]:
        return self.baseline, self.target

    @property
    def phases(self) -> list[PhaseRecord]:
        return self.baseline.phases + self.target.phases

    @property
    def hole(self) -> str | None:
        return next((phase.hole for phase in self.phases if phase.hole), None)

    def pairs(self) -> Iterator[tuple[Commit, Commit]]:
        """Each of the target's commits, rolled back or not, after the baseline's of that step."""
        for commit in self.target.commits:
            if reference := self.baseline.counterpart(commit):
                yield reference, commit

    def shortfall(self) -> str | None:
        """Why the record does not cover the plan. No check passes while there is one."""
        for history in self.sides:
            for phase in history.phases:
                if not phase.ran:
                    return f"{phase} has not been run"
                if phase.hole:
                    return phase.hole
                if unreached := history.unreached(phase):
                    return f"{phase} {unreached}"
        return None


def read_run(folder: Path) -> StoredRun:
    """The run of a scenario, whose job declares its steps."""
    plan = RunPlan.load(folder / PLAN_FILE)
    try:
        given = plan.rules if plan.contract == "tolerance" else ()
        rules = Rules([(rule.pattern, rule.predicate) for rule in given])
    except UsageError as error:
        raise UnreadableError(f"{folder / PLAN_FILE} is damaged: {error}") from None
    with no_garbage_collection():
        baseline, target = read_histories(folder, SIDES, plan)
    return StoredRun(folder, plan, baseline, target, rules)


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """A large record is millions of objects with no cycle, which Python would search many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
