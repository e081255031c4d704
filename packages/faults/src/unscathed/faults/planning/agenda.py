"""The plans of a search, the most telling first. All come from points that a run has reached."""

import heapq
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from unscathed.core.faults.fault import Fault, Faults
from unscathed.core.faults.kinds import SEARCHED_KINDS, Kind
from unscathed.core.faults.points import HEAL_POINTS

PAIRS, OUTSIDE = "second faults inside a recovery", "faults from outside, at a random time"
# One for each way in which a job recovers. Their runs show where a second fault can strike.
_OPENERS = (
    ("kill", "before_allreduce"),
    ("kill_all", "before_allreduce"),
    ("collective_error", "in_allreduce"),
    ("kill_supervisor", "before_allreduce"),
    ("torn_write", "save"),
    ("disk_full", "save"),
    ("hang", "backward"),
    ("kill", "after_commit"),
)


class _Turn(IntEnum):
    OPENER = 0
    EACH_POINT_AND_KIND = 1
    TELLING_PAIR = 2
    OTHER_SINGLE = 3
    OTHER_PAIR = 4


@dataclass(frozen=True, order=True)
class Visit:
    """A process passed a point. `role` is member, donor, joiner or engine."""

    step: int
    attempt: int
    point: str
    role: str
    # An engine's number, for an engine.
    cell: int
    rank: int

    def suits(self, kind: Kind) -> bool:
        suitable = kind.points_on_an_engine if self.role == "engine" else kind.points
        return self.point in suitable and not (kind.strikes_a_save and self.attempt)

    def struck_by(self, kind: str, *, wake: bool = False) -> Fault:
        if self.role == "engine":
            return Fault(kind, step=self.step, point=self.point, engine=self.cell, wake=wake)
        where: dict[str, Any] = {"cell": self.cell, "rank": self.rank, "attempt": self.attempt}
        return Fault(kind, step=self.step, point=self.point, wake=wake, **where)


@dataclass(frozen=True)
class Candidate:
    faults: Faults
    family: str
    opens: bool = False


class Agenda:
    def __init__(self, visits: Sequence[Visit], step: int, seed: int) -> None:
        """`visits` are those of a run with no fault. First faults strike in `step`."""
        self.planned = Counter[str]()
        self._draw = random.Random(seed)
        self._queue: list[tuple[int, int, Candidate]] = []
        self._order = itertools.count()
        self._known: set[Faults] = set()
        self._roles_and_points: set[tuple[str, str]] = set()
        places = _by_role_and_point(visits, step)
        for kind, point in _OPENERS:
            for visit in places.get(("member", point), [])[-1:]:
                self._add(_Turn.OPENER, (visit.struck_by(kind),), _family(visit), opens=True)
        for (role, _), alike in places.items():
            if role == "engine":
                self._add(_Turn.OPENER, (alike[-1].struck_by("kill"),), _family(alike[-1]), True)
        lethal = [kind.name for kind in SEARCHED_KINDS if kind.ends_a_rank]
        self._cover((), places, self._draw.sample(lethal, len(lethal)))
        for kind in (kind.name for kind in SEARCHED_KINDS if kind.signal):
            for visit in places.get(("member", "step_start"), [])[-1:]:
                fault = Fault(kind, step=step, cell=visit.cell, rank=visit.rank, delay="random")
                self._add(_Turn.OTHER_SINGLE, (fault,), OUTSIDE)

    def pop(self) -> Candidate | None:
        return heapq.heappop(self._queue)[2] if self._queue else None

    def learn(self, opener: Faults, recovery: Sequence[Visit], after: Sequence[Visit]) -> None:
        """Take what was reached during the recovery from `opener`, and after it."""
        places = _by_role_and_point(recovery)
        if new := {key: alike for key, alike in places.items() if self._is_new_role(key)}:
            self._cover(opener, new, ["kill"])
        for (_, point), alike in places.items():
            if point in ("connect", *HEAL_POINTS):
                second = self._draw.choice(alike).struck_by("kill")
                self._add(_Turn.TELLING_PAIR, (*opener, second), PAIRS)
        # A rollback onto whatever the recovery has left on the disk.
        starts = [v for v in (*recovery, *after) if (v.role, v.point) == ("member", "step_start")]
        for visit in [v for v in sorted(starts) if v.step > opener[-1].step][:1]:
            self._add(_Turn.TELLING_PAIR, (*opener, visit.struck_by("kill_all")), PAIRS)
        for _, fault in self._every_fault(places):
            self._add(_Turn.OTHER_PAIR, (*opener, fault), PAIRS)

    def _is_new_role(self, key: tuple[str, str]) -> bool:
        return key[0] in ("donor", "joiner") and key not in self._roles_and_points

    def _cover(
        self, setup: Faults, places: dict[tuple[str, str], list[Visit]], kinds: Sequence[str]
    ) -> None:
        """Each place first meets one of `kinds`, and later all the others."""
        self._roles_and_points.update(places)
        for kind, (_, alike) in zip(itertools.cycle(kinds), places.items()):
            visit = self._draw.choice(alike)
            if not setup or visit.point in ("connect", *HEAL_POINTS):
                fault = visit.struck_by(kind)
                self._add(_Turn.EACH_POINT_AND_KIND, (*setup, fault), _family(visit))
        for visit, fault in self._every_fault(places):
            self._add(_Turn.OTHER_SINGLE, (*setup, fault), _family(visit))

    def _every_fault(
        self, places: dict[tuple[str, str], list[Visit]]
    ) -> Iterator[tuple[Visit, Fault]]:
        variants = [(kind, False) for kind in SEARCHED_KINDS]
        variants += [(kind, True) for kind in SEARCHED_KINDS if kind.takes("wake")]
        for alike in places.values():
            for kind, wake in variants:
                if (visit := self._draw.choice(alike)).suits(kind):
                    yield visit, visit.struck_by(kind.name, wake=wake)

    def _add(self, turn: _Turn, faults: Faults, family: str, opens: bool = False) -> None:
        if faults in self._known or len(set(faults)) < len(faults):
            return
        self._known.add(faults)
        self.planned[family] += 1
        # The long tail is shuffled, so that any budget samples all of it.
        place = next(self._order)
        place += self._draw.getrandbits(40) << 24 if turn >= _Turn.OTHER_SINGLE else 0
        heapq.heappush(self._queue, (turn, place, Candidate(faults, family, opens)))


def _family(visit: Visit) -> str:
    return f"faults on {'an' if visit.role == 'engine' else 'a'} {visit.role}"


def _by_role_and_point(
    visits: Iterable[Visit], step: int | None = None
) -> dict[tuple[str, str], list[Visit]]:
    """With `step`, only the visits that are nearest to it."""
    places = defaultdict(list)
    for visit in sorted(visits):
        places[visit.role, visit.point].append(visit)
    for alike in places.values() if step is not None else ():
        nearest = min((visit.step for visit in alike), key=lambda at: abs(at - (step or 0)))
        alike[:] = [visit for visit in alike if visit.step == nearest]
    return dict(places)
