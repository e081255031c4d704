"""The planned faults, as one process waits for them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from unscathed.core import wire
from unscathed.faults import Fault
from unscathed.faults.injectors import INJECTORS, Slowdown, forbid_core_file
from unscathed.probe._evidence import leaves
from unscathed.probe._tensors import is_tensor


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
        self._indices = {Fault(**fields): index for index, fields in planned}
        self._pending = list(self._indices)
        self._ask, self._flush = ask, flush
        classes = {INJECTORS[fault.kind] for fault in self._pending}
        self._injectors = {injector: injector(self._report) for injector in classes}

    @property
    def slowdown(self) -> Slowdown | None:
        return next((i for i in self._injectors.values() if isinstance(i, Slowdown)), None)

    def reach(self, point: str, here: Whereabouts) -> None:
        for injector in self._injectors.values():
            injector.before_point()
        for fault in [fault for fault in self._pending if _is_due(fault, point, here)]:
            if fault.delay is None:
                self._strike(fault)
            else:
                self._pending.remove(fault)
                forbid_core_file()
                self._ask({"op": "arm", "index": self._indices[fault]})
        for injector in self._injectors.values():
            injector.after_point(point, here.step)

    def see_weights(self, weights: Mapping[str, object]) -> None:
        for injector in self._injectors.values():
            injector.see_weights({name: t for name, t in leaves("", weights) if is_tensor(t)})

    @contextlib.contextmanager
    def saving(self, step: int, cell: int, rank: int) -> Iterator[None]:
        for fault in list(self._pending):
            # A supervisor writes for every rank.
            is_ours = cell < 0 or (fault.cell, fault.rank) == (cell, rank)
            if fault.traits.strikes_a_save and fault.step == step - 1 and is_ours:
                self._strike(fault)
        with contextlib.ExitStack() as stack:
            for injector in self._injectors.values():
                stack.enter_context(injector.during_save())
            yield

    def next_action(self, cell: int) -> Fault | None:
        planned = (fault for fault in self._pending if fault.is_action and fault.cell == cell)
        return min(planned, key=lambda fault: fault.step, default=None)

    def take_actions(self, step: int) -> Iterator[Fault]:
        for fault in list(self._pending):
            if fault.is_action and fault.step == step and self._strike(fault):
                yield fault

    def _strike(self, fault: Fault) -> bool:
        """Whether it struck. The collector records it as fired, and grants each fault once."""
        self._flush()
        self._pending.remove(fault)
        is_granted: bool = self._ask({"op": "fire", "index": self._indices[fault]})["granted"]
        if is_granted:
            self._injectors[INJECTORS[fault.kind]].strike(fault)
        return is_granted

    def _report(self, fault: Fault, what: str) -> None:
        effect = {"event": "effect", "index": self._indices[fault], "what": what}
        self._ask({"op": "event", "event": effect})


def _is_due(fault: Fault, point: str, here: Whereabouts) -> bool:
    if (fault.step, fault.point, fault.engine) != (here.step, point, here.engine):
        return False
    if fault.is_action or fault.traits.strikes_a_save:
        return False
    place = (fault.attempt, fault.cell, fault.rank)
    return here.engine is not None or place == (here.attempt, here.cell, here.rank)
