"""Success rates, and the nodes that fail what others pass."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction

from unscathed.core.errors import UsageError
from unscathed.core.record.base import FORMAT
from unscathed.core.text import brief, natural_order
from unscathed.harness.sweeping.jobs import Job
from unscathed.harness.sweeping.reports import Outcome


@dataclass(frozen=True)
class Tally:
    total: int
    passed: int
    failed: int
    inconclusive: int
    missing: int

    @classmethod
    def of(cls, outcomes: Iterable[Outcome]) -> "Tally":
        counts = Counter(outcome.status for outcome in outcomes)
        others = (counts["failed"], counts["inconclusive"], counts["missing"])
        return cls(counts.total(), counts["passed"], *others)

    @property
    def rate(self) -> Fraction:
        return Fraction(self.passed, self.total)

    @property
    def percent(self) -> str:
        """The rate as text, rounded down so that only a clean sweep shows 100%."""
        return f"{int(self.rate * 1000) / 10:g}%"

    def as_json(self) -> dict[str, object]:
        return {**asdict(self), "success_rate": float(self.rate)}

    def __str__(self) -> str:
        return (
            f"{self.passed} of {self.total} passed ({self.percent}): {self.failed} failed, "
            f"{self.inconclusive} inconclusive, {self.missing} missing"
        )


@dataclass(frozen=True)
class Suspect:
    node: str
    # The ids of the jobs that it did not pass, and the nodes of its type that passed their like.
    jobs: list[str]
    passed_on: list[str]


@dataclass(frozen=True)
class Collection:
    outcomes: Sequence[Outcome]
    # Why each result that belongs to no job was left out.
    ignored: Sequence[str] = ()

    @property
    def tally(self) -> Tally:
        return Tally.of(self.outcomes)

    @property
    def by_runner(self) -> dict[str, Tally]:
        return self._by(lambda job: job.runner_type)

    @property
    def by_node(self) -> dict[str, Tally]:
        return self._by(lambda job: job.runner)

    @property
    def not_passed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status != "passed"]

    @property
    def suspects(self) -> list[Suspect]:
        passed_on: dict[Job, set[str]] = defaultdict(set)
        for outcome in self.outcomes:
            if outcome.status == "passed":
                passed_on[_on_any_node(outcome.job)].add(outcome.job.runner)
        jobs: dict[str, list[str]] = defaultdict(list)
        others: dict[str, set[str]] = defaultdict(set)
        for job in (outcome.job for outcome in self.not_passed):
            if elsewhere := passed_on[_on_any_node(job)] - {job.runner}:
                jobs[job.runner].append(job.id)
                others[job.runner] |= elsewhere
        return [Suspect(node, jobs[node], sorted(others[node], key=natural_order)) for node in jobs]

    def as_json(self) -> dict[str, object]:
        return {
            "format": FORMAT,
            **self.tally.as_json(),
            "by_runner": {name: tally.as_json() for name, tally in self.by_runner.items()},
            "by_node": {name: tally.as_json() for name, tally in self.by_node.items()},
            "suspect_nodes": [asdict(suspect) for suspect in self.suspects],
            "jobs": [
                {"id": o.job.id, "runner": o.job.runner, "status": o.status, "reason": o.reason}
                for o in self.outcomes
            ],
            "ignored": list(self.ignored),
        }

    def _by(self, key: Callable[[Job], str]) -> dict[str, Tally]:
        groups: dict[str, list[Outcome]] = defaultdict(list)
        for outcome in self.outcomes:
            groups[key(outcome.job)].append(outcome)
        return {name: Tally.of(groups[name]) for name in sorted(groups, key=natural_order)}


def parse_threshold(text: str) -> Fraction:
    match = re.fullmatch(r"\s*([0-9]{1,3}(?:\.[0-9]{1,9})?)\s*(%?)\s*", text)
    if not match or (number := Fraction(match[1])) > 100:
        raise UsageError(f"--threshold is {brief(text)!r}. Use a percentage from 0 to 100.")
    if 0 < number <= 1 and not match[2]:
        raise UsageError(
            f"--threshold {match[1]} could mean {float(number * 100):g}% or {match[1]}%. "
            "Write the one that you mean, with its percent sign."
        )
    return number / 100


def _on_any_node(job: Job) -> Job:
    return replace(job, id="", runner="")
