"""The supervisor's control of its cells: start, stop, ask for a vote, and notice a loss."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from unscathed.core import wire
from unscathed.trainer.config import TrainingError
from unscathed.trainer.ranks import Rank, Ranks, Received
from unscathed.trainer.watchdog import TICK_S, Watchdog


@dataclass(frozen=True)
class Vote:
    passed: bool
    # By cell and rank, in that order.
    payloads: dict[tuple[int, int], bytes]


class Cells:
    def __init__(self, ranks: Ranks, ranks_per_cell: int, hang_limit_s: float) -> None:
        self._ranks = ranks
        self._size = ranks_per_cell
        self._watchdog = Watchdog(hang_limit_s)
        self._starts = itertools.count()
        self._running: dict[int, list[Rank]] = {}
        self._answers: dict[Rank, Received] = {}
        self._losses: dict[int, str] = {}
        self.last_failure = "none was reported"

    def start(self, cell: int) -> None:
        world = f"cell{cell}/{next(self._starts)}"
        ranks = [
            self._ranks.start(cell, r, world=world, independent=True) for r in range(self._size)
        ]
        self._running[cell] = ranks
        for rank in ranks:
            self._watchdog.watch(rank, starting=True)

    def stop(self, cell: int) -> None:
        for rank in self._running.pop(cell, []):
            self._ranks.kill(rank)
            self._watchdog.forget(rank)

    def is_running(self, cell: int) -> bool:
        return cell in self._running

    def ready(self) -> list[int]:
        starting = self._watchdog.starting
        return sorted(cell for cell, ranks in self._running.items() if starting.isdisjoint(ranks))

    def await_start(self, cells: Iterable[int]) -> None:
        """Return once each of `cells` is ready or lost."""
        awaited = [rank for cell in cells for rank in self._running.get(cell, [])]
        while not self._watchdog.starting.isdisjoint(awaited):
            self._listen()

    def double_hang_limit(self) -> None:
        self._watchdog.double_limit()

    def take_losses(self) -> dict[int, str]:
        losses, self._losses = self._losses, {}
        return losses

    def ask(self, commands: dict[int, wire.Message], shards: Sequence[bytes] = ()) -> Vote:
        """Give each cell its command. The vote passes if every rank of each carries it out.

        After the first failure the rest are told to stop waiting for other cells. Every rank that
        is still alive has answered by the time this returns, so no answer reaches a later vote.
        """
        asked = [rank for cell in commands for rank in self._running.get(cell, [])]
        self._answers = {}
        for rank in asked:
            self._watchdog.watch(rank)
            rank.tell(commands[rank.cell], shards[rank.rank] if shards else b"")
        aborted = False
        while owing := list(filter(self._watchdog.is_watching, asked)):
            if not aborted and self._has_failed(commands):
                aborted = True
                for rank in owing:
                    rank.tell({"op": "abort"})
            self._listen()
        for rank, received in self._answers.items():
            if received.message.get("fatal"):
                raise TrainingError(f"Training stopped: {rank} {received.message['reason']}.")
        self._watchdog.note_vote(passed := not self._has_failed(commands))
        payloads = {(r.cell, r.rank): received.payload for r, received in self._answers.items()}
        return Vote(passed, dict(sorted(payloads.items())))

    def _has_failed(self, cells: Iterable[int]) -> bool:
        refused = any(received.message["op"] == "no" for received in self._answers.values())
        return refused or not all(map(self.is_running, cells))

    def _listen(self) -> None:
        received = self._ranks.receive(TICK_S)
        silent = self._watchdog.tick()
        # A rank that wakes after its eviction is no longer among the running, and goes unheard.
        if received and received.sender in self._running.get(received.sender.cell, []):
            self._hear(received)
        # Only once the queue is empty, since a stamp may be waiting in it.
        for rank, seconds in silent.items() if self._ranks.inbox_is_empty() else ():
            if self._watchdog.is_watching(rank) and not (received and received.sender is rank):
                self._lose(rank, f"made no progress for {seconds:.1f} s")

    def _hear(self, received: Received) -> None:
        rank, op = received.sender, received.message["op"]
        self._watchdog.stamp(rank)
        if op == "gone":
            self._lose(rank, received.message["reason"])
        elif op == "ready":
            self._watchdog.forget(rank)
        elif op != "stamp":
            self._watchdog.forget(rank)
            self._answers[rank] = received
            if op == "no" and received.message["reason"]:
                self.last_failure = f"{rank} {received.message['reason']}"

    def _lose(self, rank: Rank, reason: str) -> None:
        self.stop(rank.cell)
        self._losses[rank.cell] = f"rank {rank.rank} {reason}"
        self.last_failure = f"{rank} {reason}"
