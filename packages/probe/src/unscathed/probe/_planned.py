"""The planned faults, as one process waits for them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from unscathed.core import wire
from unscathed.core.faults.kinds import CORRUPTING, OF_THE_DISK
from unscathed.faults import Fault
from unscathed.faults.injectors import STRIKES, forbid_core_file
from unscathed.probe._afflictions import Corruption, DiskTrouble
from unscathed.probe._slowness import Slowness


class Whereabouts(NamedTuple):
    step: int
    attempt: int
    cell: int
    rank: int
    engine: int | None


class PlannedFaults:
    def __init__(
        self,
        planned: list[tuple[int, dict[str, Any]]],
        ask: Callable[[wire.Message], wire.Message],
        flush: Callable[[], None],
    ) -> None:
        self._pending = {index: Fault(**fields) for index, fields in planned}
        self._ask, self._flush = ask, flush
        self._may_corrupt = any(fault.kind in CORRUPTING for fault in self._pending.values())
        may_slow = any(fault.kind == "slow" for fault in self._pending.values())
        self.slowness = Slowness(self._report, is_planned=may_slow)
        self._corruption = Corruption(self._report)
        self._disk = DiskTrouble(self._report)

    def reach(self, point: str, here: Whereabouts) -> None:
        for index, fault in list(self._pending.items()):
            if not _is_due(fault, point, here):
                continue
            if fault.delay is not None:
                del self._pending[index]
                forbid_core_file()
                self._ask({"op": "arm", "index": index})
            elif self._fire(index):
                self._strike(index, fault)
        self.slowness.reach_point(point, here.step)

    def see_weights(self, weights: Mapping[str, object]) -> None:
        if self._may_corrupt:
            self._corruption.see(weights)

    def saving(self, step: int, cell: int, rank: int) -> contextlib.AbstractContextManager[None]:
        """A supervisor writes for every rank."""
        for index, fault in list(self._pending.items()):
            is_ours = cell < 0 or (fault.cell, fault.rank) == (cell, rank)
            if fault.kind in OF_THE_DISK and fault.step == step - 1 and is_ours:
                self._disk.faults += [(index, fault.kind)] if self._fire(index) else []
        return self._disk.during_a_save()

    def next_action(self, cell: int) -> Fault | None:
        planned = (f for f in self._pending.values() if f.is_action and f.cell == cell)
        return min(planned, key=lambda fault: fault.step, default=None)

    def take_actions(self, step: int) -> Iterator[Fault]:
        for index, fault in list(self._pending.items()):
            if fault.is_action and fault.step == step and self._fire(index):
                yield fault

    def _strike(self, index: int, fault: Fault) -> None:
        if fault.kind == "slow":
            self.slowness.faults[index] = fault
        elif fault.kind in CORRUPTING:
            self._corruption.strike(index, fault.kind)
        else:
            STRIKES[fault.kind]()

    def _fire(self, index: int) -> bool:
        """Have the fault recorded as fired. The collector grants each one once."""
        self._flush()
        del self._pending[index]
        return bool(self._ask({"op": "fire", "index": index})["granted"])

    def _report(self, index: int, what: str) -> None:
        self._ask({"op": "event", "event": {"event": "effect", "index": index, "what": what}})


def _is_due(fault: Fault, point: str, here: Whereabouts) -> bool:
    if (fault.step, fault.point, fault.engine) != (here.step, point, here.engine):
        return False
    if fault.is_action or fault.kind in OF_THE_DISK:
        return False
    place = (fault.attempt, fault.cell, fault.rank)
    return here.engine is not None or place == (here.attempt, here.cell, here.rank)
