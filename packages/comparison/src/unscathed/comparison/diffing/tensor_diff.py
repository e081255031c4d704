"""The result of comparing one pair."""

from dataclasses import dataclass
from typing import Literal

Status = Literal[
    "unreadable",
    "different",
    "shape_mismatch",
    "dtype_mismatch",
    "missing_in_target",
    "missing_in_baseline",
    "within_tolerance",
    "identical",
]
# A difference in an earlier part can cause one in a later part.
Part = Literal[
    "progress",
    "data loader",
    "generators",
    "scheduler",
    "scaler",
    "optimizer",
    "gradients",
    "weights",
    "other values",
    "other tensors",
    "metrics",
    "files",
]


@dataclass(frozen=True, slots=True)
class TensorDiff:
    """How one tensor or value compares. A statistic that does not apply is None."""

    name: str
    status: Status
    mismatched: int | None = None
    max_abs: float | None = None
    mean_abs: float | None = None
    rel: float | None = None
    rel_l2: float | None = None
    max_ulp: int | float | None = None
    elements: int | None = None
    nonfinite_on_both: int = 0
    """NaNs and infinities that the two sides have alike."""
    worst_index: tuple[int, ...] | None = None
    baseline: str | None = None
    """The baseline's worst element, or its plain value, as text."""
    target: str | None = None
    pattern: str | None = None
    detail: str | None = None
    part: Part = "other tensors"
    parameter: str | None = None
    """For an optimizer's state, the parameter that it is of, if the checkpoint shows that."""
    checkpoint: str | None = None
    """Between two runs, the numbered checkpoint that holds it."""

    @property
    def passed(self) -> bool:
        return self.status in ("identical", "within_tolerance")
