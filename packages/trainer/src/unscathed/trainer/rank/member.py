"""The target's loop: a rank of an independent cell does what the supervisor says, and votes.

Only waits on other cells can be aborted. Collectives inside the cell always run to their end,
which keeps its ranks in step.
"""

import os
import select
from collections.abc import Callable
from concurrent.futures import Future
from typing import NoReturn, TypeVar

import torch

from unscathed import probe
from unscathed.core import wire
from unscathed.trainer.config import TrainingError, share_of
from unscathed.trainer.rank import snapshot
from unscathed.trainer.rank.link import Link
from unscathed.trainer.rank.publishing import piece_of_weights
from unscathed.trainer.rank.replica import Replica
from unscathed.trainer.rank.store import SupervisorStore

T = TypeVar("T")

_STAMP_INTERVAL_S = 0.2

adopt_checkpoint = adopt_donors_state = snapshot.restore


class CannotFinish(Exception):
    """A peer failed, or with no message, the supervisor called the attempt off."""


class Member:
    def __init__(
        self, replica: Replica, supervisor: wire.Channel, address: str, cell: int, rank: int
    ) -> None:
        self._replica = replica
        self._supervisor = supervisor
        self._address = address
        self._cell = cell
        self._rank = rank
        self._attempt: tuple[int, int] | None = None
        self._link: Link | None = None
        self._failed_step: int | None = None
        self._woken, self._wake = os.pipe()
        replica.reach = self._reach

    def serve(self) -> None:
        handlers: dict[str, Callable[[wire.Message, bytes], bytes | None]] = {
            "load": lambda _, data: adopt_checkpoint(self._replica, data),
            "connect": lambda command, _: self._connect(command["generation"], command["cells"]),
            "heal_send": lambda command, _: self._heal_send(command["peer"]),
            "heal_receive": lambda command, _: self._heal_receive(command["peer"]),
            "publish": lambda command, _: self._publish(command["piece"]),
            "compute": lambda command, _: self._compute(command),
            "report": lambda *_: self._replica.record_state(),
            "update": lambda *_: self._update(),
            "save": lambda *_: self._save(),
        }
        self._supervisor.send({"op": "ready"})
        while True:
            try:
                with self._replica.profiler.stage("waiting"):
                    command, data = self._supervisor.receive()
            except ConnectionError:
                return
            # An abort that crossed with this rank's vote has nothing left to stop.
            if command["op"] == "abort":
                continue
            if "step" in command and (command["step"], command["attempt"]) != self._attempt:
                self._attempt = (command["step"], command["attempt"])
                probe.begin_step(*self._attempt)
            vote: wire.Message = {"op": "yes"}
            try:
                answer = handlers[command["op"]](command, data)
            except CannotFinish as reason:
                vote, answer = {"op": "no", "reason": str(reason)}, None
            except TrainingError as error:
                # A second try rules out a passing fault, and records the state anew.
                is_fatal = self._failed_step == command["step"]
                self._failed_step = command["step"]
                vote, answer = {"op": "no", "reason": str(error), "fatal": is_fatal}, None
            probe.flush()
            self._supervisor.send(vote, answer or b"")

    def _connect(self, generation: int, cells: list[int]) -> None:
        self._drop_link()
        self._reach_on_the_link("connect")
        store = SupervisorStore(self._address, f"link/{generation}/{self._rank}")
        self._link = Link(store, cells, self._cell)
        self._wait(self._link.connected)

    def _heal_send(self, joiner: int) -> None:
        assert self._link is not None
        data = torch.frombuffer(bytearray(snapshot.take(self._replica)), dtype=torch.uint8)
        self._wait(self._link.send(torch.tensor(len(data)), joiner))
        self._reach_on_the_link("heal_send")
        self._wait(self._link.send(data, joiner))

    def _heal_receive(self, donor: int) -> None:
        assert self._link is not None
        size = torch.tensor(0)
        self._wait(self._link.receive(size, donor))
        self._reach_on_the_link("heal_receive")
        data = torch.empty(int(size), dtype=torch.uint8)
        self._wait(self._link.receive(data, donor))
        adopt_donors_state(self._replica, data.numpy().tobytes())

    def _publish(self, piece: int) -> bytes:
        if piece:
            self._reach("weight_sync")
        return piece_of_weights(self._replica, self._rank, piece)

    def _compute(self, command: wire.Message) -> None:
        self._replica.record_state()
        share = share_of(command["members"].index(self._cell), len(command["members"]))
        own_sum = self._replica.compute(command["step"], share, command["rollouts"])
        self._reach("before_allreduce")
        self._replica.accept(self._sum_across_cells(own_sum))
        self._reach("before_commit")

    def _sum_across_cells(self, own: torch.Tensor) -> torch.Tensor:
        assert self._link is not None
        total = self._link.all_reduce(own)
        self._reach_on_the_link("in_allreduce", under_way=total)
        with self._replica.profiler.communication(f"rank {self._rank} of all cells"):
            return self._wait(total)

    def _update(self) -> None:
        self._reach("after_commit")
        self._replica.update()
        self._reach("step_end")

    def _save(self) -> bytes:
        data = snapshot.take(self._replica)
        self._reach("save")
        return data

    def _reach(self, point: str) -> None:
        # From the thread that does the work: a heartbeat thread would go on while this one hangs.
        self._supervisor.send({"op": "stamp"})
        probe.point(point)

    def _reach_on_the_link(self, point: str, under_way: Future[T] | None = None) -> None:
        try:
            self._reach(point)
        except ConnectionError as error:
            if under_way:
                # It may succeed for the peers all the same.
                self._wait(under_way)
            self._give_up(f"lost its peers: {error}")

    def _wait(self, future: Future[T]) -> T:
        """Wait for other cells, showing all the while that it is not this rank that hangs."""
        future.add_done_callback(lambda _: os.write(self._wake, b"."))
        while not future.done():
            sources = [self._woken, self._supervisor.fileno()]
            ready = select.select(sources, [], [], _STAMP_INTERVAL_S)[0]
            if self._supervisor.fileno() in ready:
                self._supervisor.receive()
                self._give_up("")
            if ready:
                os.read(self._woken, 4096)
            else:
                self._supervisor.send({"op": "stamp"})
        if error := future.exception():
            self._give_up(f"lost its peers: {error}")
        return future.result()

    def _give_up(self, reason: str) -> NoReturn:
        self._drop_link()
        raise CannotFinish(reason)

    def _drop_link(self) -> None:
        if self._link is not None:
            self._link.abandon()
            self._link = None
