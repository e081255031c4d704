"""What a check is: a generator that yields problems, and returns what it saw hold."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

from unscathed.comparison.history.run import StoredRun
from unscathed.core.record.base import Side
from unscathed.core.record.result import Divergence, Verdict


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    message: str
    divergence: Divergence | None = None


Findings = Generator[Finding, None, str]


def wrong(message: str, divergence: Divergence | None = None) -> Finding:
    return Finding("fail", message, divergence)


def unproven(message: str) -> Finding:
    return Finding("inconclusive", message)


def wrong_in(side: Side, message: str, divergence: Divergence | None = None) -> Finding:
    """A baseline that misbehaves says nothing about recovery, either way."""
    return wrong(message, divergence) if side == "target" else unproven(message)


@dataclass(frozen=True)
class Check:
    examine: Callable[[StoredRun], Findings]
    # Such a check would take a lost event for one that never happened, and raise a false alarm.
    argues_from_absence: bool = False
    needs_steps: bool = True

    def __call__(self, run: StoredRun) -> Finding:
        """The first failure, or else the first missing evidence, or else a pass."""
        if self.argues_from_absence and run.hole:
            return unproven(run.hole)
        doubt = None
        findings = self.examine(run)
        try:
            while (finding := next(findings)).verdict != "fail":
                doubt = doubt or finding
            return finding
        except StopIteration as done:
            if doubt is None and self.needs_steps and (shortfall := run.shortfall()):
                doubt = unproven(shortfall)
            return doubt or Finding("pass", done.value)
