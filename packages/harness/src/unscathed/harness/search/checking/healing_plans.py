"""The plans for replicas that heal from each other."""

from collections.abc import Iterator
from dataclasses import replace

from unscathed.core.faults.fault import Fault, Faults
from unscathed.harness.search.checking import step_plans
from unscathed.harness.search.checking.moments import Moments, Place


class HealingPlans:
    def __init__(self, at: Moments) -> None:
        self._at = at
        # Early, so that the survivors have steps left in which the lost replica can join.
        self._early, self._places = max(at.end // 4, 1), list(reversed(at.baseline.processes))

    def kills_between_steps(self) -> Iterator[Faults]:
        return ((self._kill(place),) for place in self._places)

    def kills_inside_a_step(self) -> Iterator[Faults]:
        return ((self._at.at_point("kill", "step_start", self._early, p),) for p in self._places)

    def kills_at_named_points(self) -> Iterator[Faults]:
        return step_plans.kills_at_named_points(self._at, self._early)

    def two_kills(self) -> Iterator[Faults]:
        for place in self._places:
            yield self._kill(place), self._again("kill", "optimizer_step", 2, place)

    def faults_in_a_heal(self, kind: str) -> Iterator[Faults]:
        """On the replica that joins, and on each that may be its donor if a third lives on."""
        joiner, *others = self._places
        yield self._kill(joiner), self._again(kind, "heal_receive", 0, joiner)
        if kind == "kill":
            yield self._kill(joiner), self._again(kind, "step_start", 0, joiner)
            donors = [place for place in others if place[0] != joiner[0] and not place[1]]
            for donor in donors if donors[1:] else ():
                yield self._kill(joiner), self._again(kind, "heal_send", 0, donor)

    def faults_in_a_step(self, kind: str) -> Iterator[Faults]:
        """At each point on the last replica, and at one on the first."""
        points = step_plans.POINTS_OF_KIND.get(kind, ("before_allreduce",))
        for point in points:
            yield (self._at.at_point(kind, point, self._early, self._places[0]),)
        yield (self._at.at_point(kind, points[0], self._early, self._places[-1]),)

    def partitions(self) -> Iterator[Faults]:
        cut = self._at.at_point("partition", "step_start", self._early, self._places[0])
        yield from ((cut,), (replace(cut, seconds=step_plans.BRIEF_PARTITION_S),))

    def _kill(self, place: Place) -> Fault:
        return self._at.at_point("kill", "optimizer_step", self._early, place)

    def _again(self, kind: str, point: str, updates: int, place: Place) -> Fault:
        return self._at.at_point(kind, point, updates, place, resumed_at=self._early)
