"""What an analysis of timings says."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from unscathed.core.text import plural

Cause = Literal["compute", "data loading", "uneven work", "garbage collection", "everyone slower"]


@dataclass(frozen=True)
class Straggler:
    """`cell` and `rank` are None when everyone is slower."""

    cell: int | None
    rank: int | None
    stage: str
    # Against its peers, or if everyone is slower, against their own earlier steps.
    slowdown: float
    cause: Cause
    # The extra time, as a share of the steps from `first_step` to `last_step`.
    lost_share: float
    first_step: int
    last_step: int

    def __str__(self) -> str:
        who = "every rank" if self.cell is None else f"cell {self.cell} rank {self.rank}"
        return (
            f"{who}: {self.stage} takes {self.slowdown:.2f}x as long in steps {self.first_step} "
            f"to {self.last_step}, which is {self.lost_share:.0%} of their time ({self.cause})"
        )


@dataclass(frozen=True)
class RankTimes:
    """A rank's mean seconds a step in each stage. No time is in two stages."""

    cell: int
    rank: int
    shard: str
    seconds: dict[str, float]


@dataclass(frozen=True)
class Analysis:
    # The costliest first.
    stragglers: tuple[Straggler, ...]
    ranks: tuple[RankTimes, ...]
    steps: int
    # Why some rank may be slow without being named. None if every rank could be judged.
    too_thin: str | None
    # The least lasting slowdown of a forward or backward pass that shows through the noise.
    resolution: float | None = None
    # Time that is lost through no one rank, and what the profiler dropped.
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> Literal["pass", "fail", "inconclusive"]:
        return "fail" if self.stragglers else "inconclusive" if self.too_thin else "pass"

    def lines(self) -> list[str]:
        """The conclusion, and then the details."""
        seen = f"{plural(self.steps, 'step')} of {plural(len(self.ranks), 'rank')}"
        if self.stragglers:
            conclusion = f"{plural(len(self.stragglers), 'slow stage')} in {seen}"
        else:
            conclusion = f"{'Too little evidence' if self.too_thin else 'No straggler'} in {seen}"
        doubts = [self.too_thin] if self.too_thin else []
        if self.verdict == "pass" and self.resolution:
            doubts = [f"A pass that is slower by less than {self.resolution:.2f}x may go unseen."]
        return [conclusion, *map(str, self.stragglers), *doubts, *self.notes]

    def as_json(self) -> dict[str, Any]:
        return {"format": 1, "verdict": self.verdict, **asdict(self)}
