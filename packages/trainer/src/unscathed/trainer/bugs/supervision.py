"""Bugs in what the supervisor decides."""

import itertools
from collections.abc import Iterable
from unittest.mock import patch

from unscathed.core import wire
from unscathed.trainer.cells import Cells
from unscathed.trainer.membership import Membership
from unscathed.trainer.rendezvous import Rendezvous
from unscathed.trainer.rollout.engines import Engines
from unscathed.trainer.supervisor import Supervisor


def only_rank_0_votes() -> None:
    def has_failed(self: Cells, cells: Iterable[int]) -> bool:
        votes = (
            received.message["op"] for rank, received in self._answers.items() if rank.rank == 0
        )
        return "no" in votes or not all(map(self.is_running, cells))

    patch.object(Cells, "_has_failed", has_failed).start()


def joiner_admitted_early() -> None:
    heal = Supervisor._heal

    def admit_and_heal(self: Supervisor, joiners: list[int], at: wire.Message) -> bool:
        donor = self._membership.members[0]
        with patch.object(self._membership, "admit"):
            passed = heal(self, joiners, at)
        for joiner in joiners:
            self._membership.admit(self._step, joiner, donor)
        return passed

    patch.object(Supervisor, "_heal", admit_and_heal).start()


def engine_serves_before_sync() -> None:
    replace_lost = Engines._replace_lost

    def replace_in_place(self: Engines, engines: list[int]) -> list[int]:
        replace_lost(self, engines)
        self._cells.await_start(engines)
        return engines

    patch.object(Engines, "_replace_lost", replace_in_place).start()


def link_reuses_old_keys() -> None:
    connect, answer = Supervisor._connect, Rendezvous._answer

    def keep_first_value(self: Rendezvous, request: wire.Message, value: bytes) -> bytes | None:
        is_set = request["op"] == "set"
        return answer(self, request, self._values.get(request["key"], value) if is_set else value)

    def connect_by_members(self: Supervisor, joiners: list[int], at: wire.Message) -> bool:
        self._generations = itertools.count(len(self._membership.members + joiners), 0)
        return connect(self, joiners, at)

    patch.object(Supervisor, "_connect", connect_by_members).start()
    patch.object(Rendezvous, "_answer", keep_first_value).start()


def endless_heal() -> None:
    patch.object(Membership, "admit").start()
