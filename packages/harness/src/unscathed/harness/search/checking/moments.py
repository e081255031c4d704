"""The moments of a job at which a fault is worth trying, as its baseline shows them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TypeVar

from unscathed.comparison.history import Baseline, FileEvent, Save
from unscathed.core.faults.fault import Fault
from unscathed.core.faults.kinds import FAULT_KINDS
from unscathed.core.text import template

T = TypeVar("T")
Place = tuple[int, int]
Events = list[tuple[int, FileEvent]]
"""Each with its cell."""

# Of more changes than this to files that are alike, only some are struck.
_MOST_OF_ONE_NAME, _MOST_OF_ONE_SUFFIX = 3, 12


class Moments:
    def __init__(self, baseline: Baseline) -> None:
        self.baseline, self.end = baseline, baseline.updates
        self.saves = _likely_checkpoints(baseline.saves)
        self.side_saves = [save for save in baseline.saves if save not in self.saves]
        self.first_place, *self.other_places = baseline.processes

    @property
    def main_save(self) -> Save:
        """The first that has an older one to fall back on."""
        return self.saves[:2][-1]

    @property
    def midway(self) -> int:
        """A position that is one update past a save."""
        return min(spread(self.saves)[0].position + 1, self.end - 1)

    @property
    def ends_of_the_nodes(self) -> list[Place]:
        """A rank on the last node, and one on the first."""
        places = {p.node: place for place, p in reversed(self.baseline.processes.items())}
        return [places[node] for node in dict.fromkeys([max(places), min(places)])]

    def at_point(
        self, kind: str, point: str, position: int, place: Place | None = None, resumed_at: int = 0
    ) -> Fault:
        cell, rank = place or self.first_place
        step = self.baseline.step(resumed_at + position - (point == "optimizer_step"))
        return Fault(kind, point=point, step=step, updates=position, cell=cell, rank=rank)

    def after(self, save: Save, place: Place | None = None, resumed_at: int = 0) -> Fault:
        """A kill one update after that save, so that the record has the state that was saved."""
        position = save.position + 1
        if save.in_background:
            # Give it the time until the next one.
            position = max(self._next_position(save) - 1, position)
        kill = self.at_point("kill", "optimizer_step", position - resumed_at, place, resumed_at)
        return replace(kill, waits=save.in_background)

    def chosen_saves(self) -> list[Save]:
        """The saves to strike inside.

        The second has one to fall back on, the first has none, and the last may delete some.
        """
        changes = self.baseline.file_changes
        others = [s for s in changes if s.position in (0, self.end) and s.is_binary]
        chosen = [self.main_save, self.saves[0], self.saves[-1], *reversed(others)]
        chosen += self.side_saves[1:2] or self.side_saves
        return list({save.position: save for save in chosen}.values())

    def sure_events(self, events: Events) -> Events:
        """The changes that recur in every run. Any of several ranks may be the first to mkdir."""
        return [
            (cell, e) for cell, e in events if e.op != "mkdir" or not self.other_places
        ] or events

    def in_save(self, kind: str, save: Save, cell: int, event: FileEvent) -> Fault:
        fault = at_file(kind, self.baseline.step(save.position) - 1, cell, event)
        return self._slowed(fault, save, event) if fault.traits.only_delays else fault

    def _slowed(self, fault: Fault, save: Save, event: FileEvent) -> Fault:
        """The write is held until the next save has begun, and the kill precedes its writes."""
        if event.position and not self.other_places:
            return replace(fault, writes=len(_writes(save, event, since=event.t)))
        following = self._next_position(save)
        later = (s for s in self.saves if s.position == following)
        firsts = [write.nth for s in later for write in _writes(s, event)[:1] if not write.position]
        own = _writes(save, event, since=event.t)
        writes = firsts[0] - own[0].nth if firsts and own else len(own)
        return replace(fault, steps=following - save.position + 1, writes=writes)

    def _next_position(self, save: Save) -> int:
        return min((s.position for s in self.saves if s.position > save.position), default=self.end)


def at_file(kind: str, step: int, cell: int, event: FileEvent) -> Fault:
    is_cut = FAULT_KINDS[kind].takes("size") and has_bytes(event)
    return Fault(
        kind,
        point="save",
        step=step,
        updates=event.position,
        cell=cell,
        rank=event.rank,
        op=event.op,
        nth=event.nth,
        path=event.path,
        size=(event.size or 0) // 2 if is_cut else None,
    )


def has_bytes(event: FileEvent) -> bool:
    """Whether it can be cut part-way. An object in S3 appears whole or not at all."""
    return event.op in ("write", "append") and bool(event.size) and not event.is_object


def _writes(save: Save, like: FileEvent, since: float = 0.0) -> list[FileEvent]:
    """Those by the same rank, which are in the background if `like` is."""
    events = (event for _, event in save.events if event.op == "write" and event.t >= since)
    return [e for e in events if e.rank == like.rank and bool(e.position) == bool(like.position)]


def spread(items: Sequence[T]) -> list[T]:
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


def a_few_of_each(events: Events) -> Events:
    """Of 300 shards, the first, the last and some between. Their names may be numbers or hashes."""

    def by_name(event: FileEvent) -> object:
        return event.op, template(event.path)

    def by_suffix(event: FileEvent) -> object:
        return event.op, event.path.count("/"), PurePosixPath(event.path).suffix

    for key, most in ((by_name, _MOST_OF_ONE_NAME), (by_suffix, _MOST_OF_ONE_SUFFIX)):
        groups: dict[object, list[int]] = {}
        for at, (_, event) in enumerate(events):
            groups.setdefault(key(event), []).append(at)
        chosen = {at for g in groups.values() for at in [g[0], g[-1], *spread(g[1:-1])][:most]}
        events = [events[at] for at in sorted(chosen)]
    return events
