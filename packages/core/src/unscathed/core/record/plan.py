"""plan.json: what a run must show in order to pass, fixed before it starts."""

import math
from typing import Annotated, Literal

from pydantic import Field, model_validator

from unscathed.core.faults.fault import Fault
from unscathed.core.record.base import Contract, Count, Document, Model, Part, Step

PLAN_FILE = "plan.json"
OPTIONS_FILE = "options.json"
"""Beside the plan of a built-in scenario: its options, for a replay."""
PHASE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"


class MembershipChange(Model):
    """`step` is the first step that commits with the new membership."""

    kind: Literal["shrink", "heal"]
    step: Step
    cell: Count

    def __str__(self) -> str:
        return f"{self.kind} of cell {self.cell} at step {self.step}"


class PlannedPhase(Model):
    name: Annotated[str, Field(pattern=PHASE_NAME)]
    first_step: Step
    end_step: Step
    save: bool = False
    resume: bool = False
    faults: tuple[Fault, ...] = ()
    # None accepts whatever changes the faults account for.
    expect: tuple[MembershipChange, ...] | None = None
    # The members that the target must begin with. None is all cells, as in the baseline.
    first_cells: tuple[Count, ...] | None = None
    # The members that the phase must end with, if that is known.
    final_cells: tuple[Count, ...] | None = None
    # None is every step. The state after the last step counts as step `end_step`.
    dump_steps: tuple[Step, ...] | None = None
    # A tensor with more elements is only digested.
    dump_limit: Count | None = None
    # Whether each process records the points that it passes.
    notes_points: bool = False

    @model_validator(mode="after")
    def _has_steps(self) -> "PlannedPhase":
        if self.end_step <= self.first_step:
            raise ValueError(f"phase {self.name} has no steps")
        return self

    def dumps_size(self, shape: tuple[int, ...]) -> bool:
        return self.dump_limit is None or math.prod(shape) <= self.dump_limit

    def dumps(self, step: int) -> bool:
        return self.dump_steps is None or step in self.dump_steps


class PlannedRule(Model):
    pattern: str
    predicate: str


class Goal(Model):
    """The mean of a metric over `steps` steps in a row must reach `threshold`."""

    metric: str
    threshold: float
    steps: Annotated[int, Field(ge=1)]


class RunPlan(Document):
    scenario: str
    mode: str
    cells: Annotated[int, Field(ge=1, le=4096)]
    ranks_per_cell: Annotated[int, Field(ge=1, le=4096)]
    contract: Contract
    phases: Annotated[tuple[PlannedPhase, ...], Field(min_length=1)]
    # The checks that must pass, and why each of the others does not apply.
    checks: tuple[str, ...]
    skipped: dict[str, str] = Field(default_factory=dict)
    # The parts of the state that every rank must record at every step.
    parts: tuple[Part, ...] = ("weights",)
    rules: tuple[PlannedRule, ...] = ()
    goal: Goal | None = None
    recovery_limit_s: Annotated[float, Field(gt=0)] = 120.0
    # Of the text that the reference trainer reads, so that two sides cannot train on two texts.
    data_digest: str | None = None
