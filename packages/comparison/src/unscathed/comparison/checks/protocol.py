"""What a check is: a generator that yields problems, and returns what it saw hold."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from unscathed.comparison.history.inferred.run import Expectations, InferredRun
from unscathed.comparison.history.run import StoredRun
from unscathed.core.record.base import Contract, Side
from unscathed.core.record.plan import RunPlan
from unscathed.core.record.result import Divergence, Verdict


@dataclass(frozen=True)
class Finding:
    # A note is told to the user, and changes no verdict.
    verdict: Verdict | Literal["skipped", "note"]
    message: str
    divergence: Divergence | None = None
    # A search reports the findings with one check and one kind as one cause.
    kind: str = ""
    # The check that it counts for, by default the one that yields it.
    check: str = ""
    # Whether a job that differs from itself now and then could show it with no bug.
    may_be_chance: bool = False
    # Of a doubt: whether it would make the failure of any later check a false alarm.
    ends_judging: bool = False

    @property
    def cause(self) -> tuple[str, str]:
        return self.check, self.kind

    @property
    def is_decisive(self) -> bool:
        return self.verdict == "fail" or self.ends_judging


Findings = Generator[Finding, None, str]

# The kinds of finding that a search treats in a way of their own.
FILES = "files"
"""A wrong value in a file."""
ERASED = "erased"
"""Rows that are gone from a log."""
STALE = "stale"
"""A save that holds an earlier step's state."""
NOISY = "noisy"
"""Limits under `tolerance` that are so wide that they could hide a bug."""
SPLIT = "split"
"""Gradients that depend on how the batch is split, and so differ after any resize."""
NEVER_STRUCK = "never struck"
UNEXAMINED = "unexamined"
"""A plan gave the check nothing to judge. Another plan must, or the search cannot pass."""


def wrong(message: str, divergence: Divergence | None = None, **traits: Any) -> Finding:
    return Finding("fail", message, divergence, **traits)


def unproven(message: str, **traits: Any) -> Finding:
    return Finding("inconclusive", message, **traits)


def note(message: str) -> Finding:
    return Finding("note", message)


def wrong_in(side: Side, message: str, divergence: Divergence | None = None) -> Finding:
    """A failure of the target. A baseline that misbehaves says nothing about recovery."""
    return wrong(message, divergence) if side == "target" else unproven(message)


def diverged(
    at: Divergence, context: str, *, kind: str = "", may_be_chance: bool = False
) -> Finding:
    message = f"step {at.step}, {context}: {at.part} {at.name} {at.description}"
    at = at.model_copy(update={"context": context})
    return wrong(message, at, kind=kind or at.part, may_be_chance=may_be_chance)


@dataclass(frozen=True)
class Check:
    """A module in this folder that names one of these `CHECK` has added it to the list."""

    name: str
    # Its place in the list. A search gives each plan's first failure, so causes come first.
    order: int
    # For a job that declares its steps, and for an unmodified one. One function may serve both.
    declared: Callable[[StoredRun], Findings] | None = None
    inferred: Callable[[InferredRun], Findings] | None = None
    # What an unmodified job's runs with no fault must show, whatever its plans do.
    baselines: Callable[[Expectations], Findings] | None = None
    # The contracts under which it applies to an unmodified job.
    contracts: tuple[Contract, ...] = ("exact", "tolerance")
    # Whether every scenario has it, and why it does not apply to one.
    is_standard: bool = True
    why_skipped: Callable[[RunPlan], str | None] = lambda plan: None
    # Such a check would take a lost event for one that never happened, and raise a false alarm.
    argues_from_absence: bool = False
    needs_steps: bool = True
    # Whether a search's result lists it even if no plan gave it anything to judge.
    is_always_listed: bool = True

    def __call__(self, run: StoredRun, notes: set[str] | None = None) -> Finding:
        """The first failure, or else the first missing evidence, or else a pass."""
        examine: Any = self.inferred if isinstance(run, InferredRun) else self.declared
        if self.argues_from_absence and run.hole:
            return unproven(run.hole, check=self.name)
        finding = self.conclude(examine(run), notes)
        if finding.verdict == "pass" and self.needs_steps and (shortfall := run.shortfall()):
            return unproven(shortfall, check=self.name)
        return finding

    def conclude(self, findings: Findings, notes: set[str] | None = None) -> Finding:
        doubt = None
        try:
            while not (finding := next(findings)).is_decisive:
                if finding.verdict != "note":
                    doubt = doubt or finding
                elif notes is not None:
                    notes.add(finding.message)
        except StopIteration as done:
            finding = doubt or Finding("pass", done.value)
        return replace(finding, check=finding.check or self.name)


ALL_CONTRACTS: tuple[Contract, ...] = get_args(Contract)


def skipped_if_lossy(plan: RunPlan) -> str | None:
    return "a lossy job drops data by design" if plan.contract == "lossy" else None
