"""Faults that come from outside their victim: timed ones, and those that strike other processes."""

import contextlib
import functools
import os
import random
import signal
import statistics
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import psutil

from unscathed.core.faults.fault import Fault
from unscathed.core.record.events import AnyEvent, EngineLost, Membership, Outcome

_UNKNOWN_STEP_S = 0.05


class Ranks(Protocol):
    def signal(self, rank_id: int, number: int) -> None: ...

    def wake_at_eviction(self, rank_id: int, on_waking: Callable[[], None]) -> None: ...

    def node_of(self, rank_id: int | None) -> int | None: ...

    def places_on(self, node: int) -> set[int]: ...

    def lose(self, node: int) -> str: ...


@dataclass(eq=False)
class Reporter:
    """A process whose probe is connected. It has said who it is by its first step."""

    name: str
    pid: int
    # Its number in the cluster, if an agent started it.
    rank_id: int | None
    cell: int | None = None
    engine: int | None = None


class ExternalFaults:
    """Sends the signals of one phase's faults, now or on a timer.

    Its caller holds a lock, which `fire` must take when a timer calls it.
    """

    def __init__(self, ranks: Ranks | None, fire: Callable[[Reporter, int], object]) -> None:
        self.reporters: set[Reporter] = set()
        self._ranks, self._fire = ranks, fire
        self._timers: list[threading.Timer] = []
        self._at_random: list[tuple[Reporter, int, Fault]] = []
        self._sleepers: list[tuple[Reporter, Fault, Callable[[], None]]] = []
        self._last_commit: Outcome | None = None
        self._step_times: deque[float] = deque(maxlen=9)

    def close(self) -> None:
        for timer in self._timers:
            timer.cancel()
            timer.join()

    def arm(self, victim: Reporter, index: int, fault: Fault) -> None:
        if isinstance(seconds := fault.delay, str):
            seconds = random.random() * statistics.median_low(self._step_times or [_UNKNOWN_STEP_S])
            self._at_random.append((victim, index, fault))
        self._timers.append(timer := threading.Timer(seconds or 0, self._fire, (victim, index)))
        timer.start()

    def can_strike(self, at: Reporter, fault: Fault) -> bool:
        if fault.traits.victim == "node":
            return self.node_of(at) is not None
        needs_us = fault.traits.strikes_the_job or fault.delay is not None or fault.wake
        victims = self._victims(at, fault)
        return not needs_us or (bool(victims) and all(map(self._is_ours, victims)))

    def node_of(self, reporter: Reporter) -> int | None:
        return self._ranks.node_of(reporter.rank_id) if self._ranks else None

    def bystanders(self, at: Reporter, fault: Fault, cells: int) -> dict[str, list[int]]:
        """The cells and engines that go with a node, as fields of the event `fired`."""
        if fault.traits.victim != "node" or not self._ranks or (node := self.node_of(at)) is None:
            return {}
        # The engines' places follow those of the cells.
        places = sorted(self._ranks.places_on(node))
        return {
            "cells": [place for place in places if place < cells],
            "engines": [place - cells for place in places if place >= cells],
        }

    def strike(self, at: Reporter, fault: Fault, report: Callable[[str], None]) -> None:
        on_waking = functools.partial(report, "it woke after its eviction")
        if fault.traits.victim == "node":
            if self._ranks and (node := self.node_of(at)) is not None:
                report(self._ranks.lose(node))
        elif fault.wake and self._ranks and at.rank_id is not None:
            self._ranks.wake_at_eviction(at.rank_id, on_waking)
        elif fault.wake:
            self._sleepers.append((at, fault, on_waking))
        if fault.traits.strikes_the_job or fault.delay is not None:
            for victim in self._victims(at, fault):
                self._signal(victim, fault.traits.signal or signal.SIGKILL)

    def note(self, event: AnyEvent) -> None:
        if isinstance(event, Outcome) and event.event == "commit":
            self._note_commit(event)
        for sleeper in [s for s in self._sleepers if _evicts(event, s[1])]:
            self._sleepers.remove(sleeper)
            self._signal(sleeper[0], signal.SIGCONT)
            sleeper[2]()

    def _note_commit(self, commit: Outcome) -> None:
        last, self._last_commit = self._last_commit, commit
        if last and last.step == commit.step - 1:
            self._step_times.append(commit.t - last.t)
        # On a busy machine a timer may be late, and the plan counts on a strike by now.
        for armed in [armed for armed in self._at_random if armed[2].step < commit.step]:
            self._at_random.remove(armed)
            self._fire(*armed[:2])

    def _victims(self, at: Reporter, fault: Fault) -> list[Reporter]:
        if not fault.traits.strikes_the_job:
            return [at] if at in self.reporters else []
        known = (r for r in self.reporters if r.cell is not None and r.engine is None)
        return [r for r in known if (r.cell == -1) == (fault.traits.victim == "supervisor")]

    def _is_ours(self, reporter: Reporter) -> bool:
        """A job in a container reports process ids that are someone else's here."""
        if self._ranks and reporter.rank_id is not None:
            return True
        try:
            return any(p.pid == os.getpid() for p in psutil.Process(reporter.pid).parents())
        except psutil.Error:
            return False

    def _signal(self, victim: Reporter, number: int) -> None:
        if self._ranks and victim.rank_id is not None:
            self._ranks.signal(victim.rank_id, number)
        elif self._is_ours(victim):
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim.pid, number)


def _evicts(event: AnyEvent, fault: Fault) -> bool:
    if fault.engine is not None:
        return isinstance(event, EngineLost) and event.engine == fault.engine
    return isinstance(event, Membership) and event.cell == fault.cell
