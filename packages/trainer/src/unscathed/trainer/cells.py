"""The supervisor's hold on its cells: start, stop, ask for a vote, and notice a loss or a hang."""

import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from unscathed.core import wire
from unscathed.trainer.config import TrainingError
from unscathed.trainer.ranks import News, Rank, Ranks

_TICK_S = 0.1
# The first start pays for the imports; later ones are forks.
_FIRST_START_LIMIT_S = 240.0
_START_LIMIT_FACTOR = 3
_SLOW_VOTE_FACTOR = 5


@dataclass(frozen=True)
class Vote:
    passed: bool
    payloads: dict[tuple[int, int], bytes]


class Cells:
    def __init__(self, ranks: Ranks, ranks_per_cell: int, hang_limit_s: float) -> None:
        self._ranks = ranks
        self._size = ranks_per_cell
        self._hang_limit_s = hang_limit_s
        self._lives = itertools.count()
        self._running: dict[int, list[Rank]] = {}
        self._starting: set[Rank] = set()
        self._any_started = False
        # Seconds since each rank that owes an answer last stamped its progress.
        self._silence: dict[Rank, float] = {}
        self._answers: dict[Rank, News] = {}
        self._losses: dict[int, str] = {}
        self._last_tick = time.monotonic()
        self.last_trouble = "none was reported"

    def start(self, cell: int) -> None:
        world = f"cell{cell}/{next(self._lives)}"
        ranks = [
            self._ranks.start(cell, r, world=world, independent=True) for r in range(self._size)
        ]
        self._running[cell] = ranks
        self._starting.update(ranks)
        self._silence.update(dict.fromkeys(ranks, 0.0))

    def stop(self, cell: int) -> None:
        for rank in self._running.pop(cell, []):
            self._ranks.kill(rank)
            self._starting.discard(rank)
            self._silence.pop(rank, None)

    def is_running(self, cell: int) -> bool:
        return cell in self._running

    def ready(self) -> list[int]:
        return sorted(c for c, ranks in self._running.items() if self._starting.isdisjoint(ranks))

    def await_start(self, cells: Iterable[int]) -> None:
        """Return once each of `cells` is ready or lost."""
        awaited = [rank for cell in cells for rank in self._running.get(cell, [])]
        while not self._starting.isdisjoint(awaited):
            self._listen()

    def take_losses(self) -> dict[int, str]:
        losses, self._losses = self._losses, {}
        return losses

    def ask(self, commands: dict[int, wire.Message], shards: Sequence[bytes] = ()) -> Vote:
        """Give each cell its command. The vote passes if every rank of each carries it out.

        After the first failure the rest are told to stop waiting for other cells. Every rank that
        is still alive has answered by the time this returns, so no answer reaches a later vote.
        """
        asked = [rank for cell in commands for rank in self._running.get(cell, [])]
        started = time.monotonic()
        self._answers = {}
        for rank in asked:
            self._silence[rank] = 0.0
            rank.tell(commands[rank.cell], shards[rank.rank] if shards else b"")
        aborted = False
        while owing := [rank for rank in asked if rank in self._silence]:
            if not aborted and self._has_failed(commands):
                aborted = True
                for rank in owing:
                    rank.tell({"op": "abort"})
            self._listen()
        payloads = {(r.cell, r.rank): news.payload for r, news in self._answers.items()}
        if self._has_failed(commands):
            return Vote(False, payloads)
        slow = _SLOW_VOTE_FACTOR * (time.monotonic() - started)
        self._hang_limit_s = max(self._hang_limit_s, slow)
        return Vote(True, payloads)

    def _has_failed(self, cells: Iterable[int]) -> bool:
        refused = any(news.message["op"] == "no" for news in self._answers.values())
        return refused or not all(map(self.is_running, cells))

    def _listen(self) -> None:
        news = self._ranks.news(_TICK_S)
        if news and news.sender in self._running.get(news.sender.cell, []):
            self._hear(news)
        now = time.monotonic()
        # Capped, so that a pause of the supervisor itself counts against nobody.
        elapsed, self._last_tick = min(now - self._last_tick, 2 * _TICK_S), now
        for rank in self._silence:
            self._silence[rank] += elapsed
        for rank, seconds in list(self._silence.items()):
            if rank in self._silence and seconds > self._limit_for(rank):
                self._lose(rank, f"made no progress for {seconds:.1f} s")

    def _limit_for(self, rank: Rank) -> float:
        if rank not in self._starting:
            return self._hang_limit_s
        if self._any_started:
            return _START_LIMIT_FACTOR * self._hang_limit_s
        return _FIRST_START_LIMIT_S

    def _hear(self, news: News) -> None:
        rank, op = news.sender, news.message["op"]
        if op == "fatal":
            raise TrainingError(f"Training stopped: {rank} {news.message['reason']}.")
        if op == "gone":
            self._lose(rank, news.message["reason"])
        elif op == "stamp":
            self._silence[rank] = 0.0
        elif op == "ready":
            del self._silence[rank]
            self._starting.remove(rank)
            if not self._any_started:
                self._any_started = True
                self._silence = dict.fromkeys(self._silence, 0.0)
        else:
            del self._silence[rank]
            self._answers[rank] = news
            if op == "no" and news.message["reason"]:
                self.last_trouble = f"{rank} {news.message['reason']}"

    def _lose(self, rank: Rank, reason: str) -> None:
        self.stop(rank.cell)
        self._losses[rank.cell] = f"rank {rank.rank} {reason}"
        self.last_trouble = f"{rank} {reason}"
