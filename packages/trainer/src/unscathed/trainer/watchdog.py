"""Telling a rank that hangs from one that is slow."""

import heapq
import time
from collections import deque

from unscathed import probe
from unscathed.trainer.ranks import Rank

TICK_S = 0.1
# The first start on a node pays for the imports, and a heal may be the first there.
_START_LIMIT_S = 240.0
_SLOWDOWN_ALLOWED = 4
_VOTES_REMEMBERED = 32


class Watchdog:
    def __init__(self, least_limit_s: float) -> None:
        self._least_limit_s = least_limit_s
        # Seconds since each rank that owes an answer last stamped its progress.
        self._silence: dict[Rank, float] = {}
        self.starting: set[Rank] = set()
        self._longest_in_vote = 0.0
        self._longest_by_vote = deque([0.0, 0.0], maxlen=_VOTES_REMEMBERED)
        self._last_tick = time.monotonic()

    @property
    def limit_s(self) -> float:
        """The silence that evicts a rank: a multiple of the second longest recent one."""
        # Not of the longest, so that one hiccup does not raise it.
        usual = heapq.nlargest(2, self._longest_by_vote)[1]
        return max(self._least_limit_s, _SLOWDOWN_ALLOWED * usual)

    def double_limit(self) -> None:
        self._least_limit_s *= 2

    def watch(self, rank: Rank, *, starting: bool = False) -> None:
        self._silence[rank] = 0.0
        if starting:
            self.starting.add(rank)

    def is_watching(self, rank: Rank) -> bool:
        return rank in self._silence

    def stamp(self, rank: Rank) -> None:
        if rank in self._silence and rank not in self.starting:
            self._longest_in_vote = max(self._longest_in_vote, self._silence[rank])
            self._silence[rank] = 0.0

    def forget(self, rank: Rank) -> None:
        self._silence.pop(rank, None)
        self.starting.discard(rank)

    def note_vote(self, passed: bool) -> None:
        if passed:
            self._longest_by_vote.append(self._longest_in_vote)
        self._longest_in_vote = 0.0

    def tick(self) -> dict[Rank, float]:
        """The ranks that are past their limit, and for how long each has been silent."""
        if any(seconds > self._least_limit_s / 4 for seconds in self._silence.values()):
            # They may be waiting for their records to be stored. If so, wait with them.
            probe.flush()
        now = time.monotonic()
        # Capped, so that a pause of the supervisor itself counts against nobody.
        elapsed, self._last_tick = min(now - self._last_tick, 2 * TICK_S), now
        for rank in self._silence:
            self._silence[rank] += elapsed
        limit_s = self.limit_s
        start_s = max(_START_LIMIT_S, 3 * limit_s)
        return {
            rank: seconds
            for rank, seconds in self._silence.items()
            if seconds > (start_s if rank in self.starting else limit_s)
        }
