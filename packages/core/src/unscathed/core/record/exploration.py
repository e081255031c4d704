"""What `unscathed explore` stores beside the run of its most telling plan."""

from unscathed.core.record.base import Count, Document, Model
from unscathed.core.record.result import PlanOutcome

EXPLORATION_FILE = "explore.json"


class TriedPlan(Model):
    faults: tuple[str, ...]
    family: str
    outcome: PlanOutcome
    seconds: float


class Exploration(Document):
    budget_s: float
    # The number of plans in each family. It grows as recoveries show new points.
    planned: dict[str, Count]
    tried: tuple[TriedPlan, ...]
    # The runs that it took to shrink the failing plan, and whether that came to its end.
    shrinking: tuple[TriedPlan, ...] = ()
    is_minimal: bool = False
