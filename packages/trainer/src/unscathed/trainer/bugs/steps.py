"""Bugs in a rank's step, which show only once a peer or a collective has failed."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn
from unittest.mock import patch

import torch

from unscathed.core import wire
from unscathed.trainer.config import MICRO_BATCHES, derive_seed
from unscathed.trainer.rank import member
from unscathed.trainer.rank import replica as replica_module
from unscathed.trainer.rank.gradient_sum import GradientSum
from unscathed.trainer.rank.member import CannotFinish, Member
from unscathed.trainer.rank.replica import Replica


def _before_each_compute(change: Callable[[int, int, int], Any]) -> None:
    """`change(position, members, cells)` gives a patch, which lasts for that attempt."""
    compute = Member._compute

    def compute_patched(self: Member, command: wire.Message) -> None:
        members, cells = command["members"], self._replica.config.mode.cells
        with change(members.index(self._cell), len(members), cells):
            compute(self, command)

    patch.object(Member, "_compute", compute_patched).start()


def dropout_follows_the_cell() -> None:
    def change(position: int, members: int, cells: int) -> Any:
        def seed_by_turn(seed: int, step: int, index: int, *place: int) -> int:
            return derive_seed(seed, step, index // members * cells + position, *place)

        return patch.object(replica_module, "derive_seed", seed_by_turn)

    _before_each_compute(change)


def abort_consumes_batch() -> None:
    compute = Member._compute

    def compute_and_consume(self: Member, command: wire.Message) -> None:
        try:
            compute(self, command)
        except CannotFinish:
            self._replica.batches.advance()
            raise

    patch.object(Member, "_compute", compute_and_consume).start()


def lost_share_is_dropped() -> None:
    def change(position: int, members: int, cells: int) -> Any:
        return patch.object(member, "share_of", lambda *_: range(position, MICRO_BATCHES, cells))

    _before_each_compute(change)


def shrink_keeps_old_divisor() -> None:
    accept = GradientSum.accept

    def change(position: int, members: int, cells: int) -> Any:
        def accept_scaled(self: GradientSum, total: torch.Tensor) -> float:
            loss = accept(self, total)
            for buffer in self._buffers:
                buffer.grad_data *= members / cells
            return loss

        return patch.object(GradientSum, "accept", accept_scaled)

    _before_each_compute(change)


def loss_scales_with_members() -> None:
    accept = GradientSum.accept
    _before_each_compute(
        lambda _, members, cells: patch.object(
            GradientSum, "accept", lambda *given: accept(*given) * (members / cells)
        )
    )


def commit_after_failed_allreduce() -> None:
    sum_across_cells = Member._sum_across_cells

    def sum_or_own(self: Member, own: torch.Tensor) -> torch.Tensor:
        with patch.object(self, "_drop_link"):
            try:
                return sum_across_cells(self, own)
            except CannotFinish:
                return own.clone()

    patch.object(Member, "_sum_across_cells", sum_or_own).start()


def update_before_commit() -> None:
    accept, update = Replica.accept, Replica.update

    def accept_and_update(self: Replica, total: torch.Tensor) -> None:
        accept(self, total)
        update(self)

    patch.multiple(Replica, accept=accept_and_update, update=lambda _: None).start()


def connect_ignores_abort() -> None:
    wait = Member._wait

    def wait_out_a_connect(self: Member, future: Future[Any]) -> Any:
        while self._link and future is self._link.connected and not future.done():
            self._supervisor.send({"op": "stamp"})
            time.sleep(0.01)
        return wait(self, future)

    patch.object(Member, "_wait", wait_out_a_connect).start()


def heartbeat_from_a_thread() -> None:
    serve = Member.serve

    def beat(supervisor: wire.Channel) -> NoReturn:
        while True:
            time.sleep(0.2)
            supervisor.send({"op": "stamp"})

    def serve_with_heartbeat(self: Member) -> None:
        threading.Thread(target=beat, args=(self._supervisor,), daemon=True).start()
        serve(self)

    patch.object(Member, "serve", serve_with_heartbeat).start()
