"""A run folder, read once for all the checks."""

from collections.abc import Iterator
from pathlib import Path

from unscathed.comparison.diffing.rules import Rules
from unscathed.comparison.history.history import Commit, History
from unscathed.comparison.history.phases import PhaseRecord
from unscathed.core.errors import UnreadableError, UsageError
from unscathed.core.record.plan import PLAN_FILE, RunPlan


def load_plan(folder: Path) -> RunPlan:
    if not folder.is_dir():
        raise UnreadableError(f"{folder} is not a folder. Give the folder of a run.")
    if not (folder / PLAN_FILE).exists():
        raise UnreadableError(f"{folder} is not the folder of a run: it has no {PLAN_FILE}.")
    return RunPlan.load(folder / PLAN_FILE)


class StoredRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan = load_plan(folder)
        try:
            rules = self.plan.rules if self.plan.contract == "tolerance" else ()
            self.rules = Rules([(rule.pattern, rule.predicate) for rule in rules])
        except UsageError as error:
            raise UnreadableError(f"{folder / PLAN_FILE} is damaged: {error}") from None
        self.baseline = History(folder, "baseline", self.plan)
        self.target = History(folder, "target", self.plan)
        self.sides = (self.baseline, self.target)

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
