"""The faults to try on a job, the most telling first."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TypeVar

from unscathed.comparison.history import Baseline, FileEvent, Save, template
from unscathed.core.faults.fault import Fault, Faults
from unscathed.core.faults.kinds import FAULT_KINDS
from unscathed.core.record.base import Contract
from unscathed.core.record.search import FaultPlan

T = TypeVar("T")

# The first plan of these restarts in new interpreters, which differ in all that real ones do.
_FIRST_IS_COLD = (
    *("kills after a save", "two kills with a save between", "preemptions", "kills at other steps"),
)
# Of more changes than this to files that are alike, only some are struck.
_MOST_OF_ONE_NAME, _MOST_OF_ONE_SUFFIX = 3, 12


def plans_for(baseline: Baseline, contract: Contract) -> list[FaultPlan]:
    """Every plan for this job. The families take turns, so that a short budget reaches each."""
    planner = _Planner(baseline)
    families = planner.of_healing() if contract == "lossy" else planner.of_resuming()
    queues = [[(name, faults) for faults in family] for name, family in families.items()]
    plans: dict[Faults, FaultPlan] = {}
    for name, faults in filter(None, itertools.chain(*itertools.zip_longest(*queues))):
        is_cold = name in _FIRST_IS_COLD and all(plan.family != name for plan in plans.values())
        plans.setdefault(faults, FaultPlan(family=name, faults=faults, cold_restarts=is_cold))
    return list(plans.values())


def _spread(items: Sequence[T]) -> list[T]:
    """The middle, then the middles of the two halves, and so on."""
    order, spans = [], [(0, len(items))]
    for low, high in spans:
        if low < high:
            middle = (low + high - 1) // 2
            order.append(items[middle])
            spans += [(low, middle), (middle + 1, high)]
    return order


def _likely_checkpoints(saves: list[Save]) -> list[Save]:
    """Those that write the largest kind of file. Others may be of the best model alone."""
    events = [event for save in saves for _, event in save.events]
    # The last of equals, which has the name that a file is renamed to.
    largest = max(reversed(events), key=lambda event: event.size or 0, default=None)
    alike = [save for save in saves if largest and template(largest.path) in save.kinds]
    return alike if len(alike) > 1 else saves


def _a_few_of_each(events: list[tuple[int, FileEvent]]) -> list[tuple[int, FileEvent]]:
    """Of 300 shards, the first, the last and some between. Their names may be numbers or hashes."""

    def by_name(event: FileEvent) -> object:
        return event.op, template(event.path)

    def by_suffix(event: FileEvent) -> object:
        return event.op, event.path.count("/"), PurePosixPath(event.path).suffix

    for key, most in ((by_name, _MOST_OF_ONE_NAME), (by_suffix, _MOST_OF_ONE_SUFFIX)):
        groups: dict[object, list[int]] = {}
        for at, (_, event) in enumerate(events):
            groups.setdefault(key(event), []).append(at)
        chosen = {at for g in groups.values() for at in [g[0], g[-1], *_spread(g[1:-1])][:most]}
        events = [events[at] for at in sorted(chosen)]
    return events


class _Planner:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline, self._end = baseline, baseline.updates
        self._saves = _likely_checkpoints(baseline.saves)
        self._side_saves = [save for save in baseline.saves if save not in self._saves]
        self._first_place, *self._other_places = baseline.processes

    def of_resuming(self) -> dict[str, Iterator[Faults]]:
        return {
            "kills after a save": (
                (self._after(save),) for save in [*_spread(self._saves), *self._side_saves]
            ),
            "two kills with a save between": self._twice(),
            "kills inside a save": self._inside_saves(),
            "torn writes": self._cut_writes("torn_write"),
            "preemptions": self._preemptions(),
            "full disks": self._cut_writes("disk_full"),
            "kills at other steps": self._other_steps(),
            "kills of other ranks": self._other_ranks(),
            "kills at the job's points": self._points(),
        }

    def of_healing(self) -> dict[str, Iterator[Faults]]:
        # Early, so that the survivors have steps left in which the lost replica can join.
        early = max(self._end // 4, 1)
        places = list(reversed(self._baseline.processes))
        return {
            "kills between steps": ((self._kill("optimizer_step", early, p),) for p in places),
            "kills inside a step": ((self._kill("step_start", early, p),) for p in places),
            "two kills with a heal between": (
                (self._kill("optimizer_step", early, a), self._kill("optimizer_step", 2, a, early))
                for a in places
            ),
            "kills at the job's points": self._points(early),
        }

    def _kill(
        self, point: str, position: int, place: tuple[int, int] | None = None, resumed_at: int = 0
    ) -> Fault:
        cell, rank = place or self._first_place
        step = self._baseline.step(resumed_at + position - (point == "optimizer_step"))
        return Fault("kill", point=point, step=step, updates=position, cell=cell, rank=rank)

    def _after(
        self, save: Save, place: tuple[int, int] | None = None, resumed_at: int = 0
    ) -> Fault:
        """A kill one update after that save, so that the record has the state that was saved."""
        position = save.position + 1
        if save.in_background:
            # Give it the time until the next one.
            later = [other.position for other in self._saves if other.position > save.position]
            position = max(min([*later, self._end]) - 1, position)
        kill = self._kill("optimizer_step", position - resumed_at, place, resumed_at)
        return replace(kill, waits=save.in_background)

    def _twice(self) -> Iterator[Faults]:
        pairs = list(itertools.pairwise(self._saves))
        for first, second in [*pairs[:1], *_spread(pairs[1:])][:4]:
            yield self._after(first), self._after(second, resumed_at=first.position)
        first = self._saves[0]
        yield self._after(first), self._kill("optimizer_step", 1, resumed_at=first.position)
        for first, second in pairs[:1]:
            # A resumed job may not know which files the one before it has left.
            for cell, event in _a_few_of_each(self._sure_events(second)):
                if event.position is not None:
                    fault = self._at_file("kill", second, cell, event)
                    yield (
                        self._after(first),
                        replace(fault, updates=event.position - first.position),
                    )

    def _chosen_saves(self) -> list[Save]:
        """The saves to strike inside.

        The second has one to fall back on, the first has none, and the last may delete some.
        """
        changes = self._baseline.file_changes
        others = [s for s in changes if s.position in (0, self._end) and s.is_binary]
        chosen = [*self._saves[1:2], self._saves[0], self._saves[-1], *reversed(others)]
        chosen += self._side_saves[1:2] or self._side_saves
        return list({save.position: save for save in chosen}.values())

    def _at_file(self, kind: str, save: Save, cell: int, event: FileEvent) -> Fault:
        return Fault(
            kind,
            point="save",
            step=self._baseline.step(save.position) - 1,
            updates=event.position,
            cell=cell,
            rank=event.rank,
            op=event.op,
            nth=event.nth,
            path=event.path,
            size=(event.size or 0) // 2 if FAULT_KINDS[kind].strikes_a_save else None,
        )

    def _sure_events(self, save: Save) -> list[tuple[int, FileEvent]]:
        """The changes that recur in every run. Any of several ranks may be the first to mkdir."""
        sure = [(cell, e) for cell, e in save.events if e.op != "mkdir" or not self._other_places]
        return sure or save.events

    def _inside_saves(self) -> Iterator[Faults]:
        for save in self._chosen_saves():
            # Before its first change, a save has done no harm.
            first, *others = _a_few_of_each(self._sure_events(save))
            for cell, event in [*_spread(others), first]:
                yield (self._at_file("kill", save, cell, event),)

    def _cut_writes(self, kind: str) -> Iterator[Faults]:
        for save in self._chosen_saves():
            writes = [(cell, e) for cell, e in save.events if e.op == "write" and e.size]
            for cell, event in sorted(
                _a_few_of_each(writes), key=lambda write: not write[1].binary
            ):
                yield (self._at_file(kind, save, cell, event),)

    def _preemptions(self) -> Iterator[Faults]:
        middle = _spread(self._saves)[0].position
        for point, position in (("step_start", middle + 1), ("optimizer_step", middle + 1)):
            position = min(position, self._end - 1)
            yield (replace(self._kill(point, position), kind="preempt"),)

    def _other_steps(self) -> Iterator[Faults]:
        yield (self._kill("optimizer_step", self._end),)
        yield (self._kill("optimizer_step", 1),)
        yield (self._kill("step_start", self._saves[0].position),)

    def _other_ranks(self) -> Iterator[Faults]:
        for place in reversed(self._other_places):
            yield (self._after(_spread(self._saves)[0], place),)

    def _points(self, near: int | None = None) -> Iterator[Faults]:
        near = self._saves[len(self._saves) // 2].position if near is None else near
        for place, process in self._baseline.processes.items():
            for name, positions in process.points.items():
                position = min(positions, key=lambda at: (at < near, abs(at - near)))
                yield (replace(self._kill("step_start", position, place), point=name, named=True),)
