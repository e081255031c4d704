"""One process's conversation with the collector."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from unscathed.core import wire
from unscathed.core.errors import UsageError
from unscathed.probe import _objects
from unscathed.probe._evidence import Evidence, sample_texts
from unscathed.probe._planned import PlannedFaults, Whereabouts
from unscathed.probe._profiling import SlowableProfiler
from unscathed.profiler.recording import Profiler


class Session:
    def __init__(self, endpoint: str) -> None:
        self.pid = os.getpid()
        self.tracked: dict[str, object] = {}
        self._channel = wire.connect(endpoint)
        # Said now, because a restart that fails may never get as far as the probe.
        restarts_itself = os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0"
        hello = {"op": "hello", "pid": self.pid, "restarts_itself": restarts_itself}
        if rank_id := os.environ.get(wire.RANK_ID_VARIABLE):
            hello["rank_id"] = int(rank_id)
        self._config = self._channel.ask(hello)[0]
        self.faults = PlannedFaults(self._config["faults"], self._ask, self.flush)
        self._reached: dict[str, None] = {}
        self._announced: wire.Message = {}
        self._profiler: Profiler | None = None
        self._step: int | None = None
        self._attempt = 0
        self.engine: int | None = None
        self._evidence = Evidence(keep_tensors=False)
        self.identify(*divmod(int(os.environ.get("RANK", 0)), self._config["ranks_per_cell"]))

    def identify(self, cell: int, rank: int, shard: str | None = None) -> None:
        self._cell, self._rank, self._shard = cell, rank, shard or f"rank{rank}"

    def profiler(self, world: str) -> Profiler:
        if self._profiler is None:
            who: dict[str, Any] = {"cell": self._cell, "rank": self._rank, "shard": self._shard}
            self._profiler = SlowableProfiler(self.faults.slowdown, self.send, **who, world=world)
        return self._profiler

    def announce(self) -> None:
        """So that a fault on all cells, or on the supervisor, finds this process."""
        who = {"op": "identify", "cell": self._cell, "engine": self.engine}
        if who != self._announced:
            self._ask(who)
            self._announced = who

    def begin(self, step: int, attempt: int | None) -> None:
        self.flush()
        self.announce()
        if self._profiler:
            self._profiler.begin_step(step)
        self._step = step = int(step)
        # A job that numbers its own tries goes on counting through its own rollbacks.
        earlier = self._config["before_resume" if attempt is None else "before_launch"]
        self._attempt = (attempt or 0) + earlier.get(str(step), 0)
        dump_steps = self._config["dump_steps"]
        self._evidence = Evidence(
            dump_steps is None or step in dump_steps, self._config["dump_limit"]
        )
        for name, source in self.tracked.items():
            for part, values, per_rank in _objects.read(name, source):
                self.capture(part, values, per_rank=per_rank)

    def reach(self, point: str) -> None:
        if self._step is not None:
            if self._config["notes_points"] and self._cell >= 0:
                self._reached[point] = None
            here = Whereabouts(self._step, self._attempt, self._cell, self._rank, self.engine)
            self.faults.reach(point, here)

    def saving(self, step: int) -> contextlib.AbstractContextManager[None]:
        return self.faults.saving(int(step), self._cell, self._rank)

    def capture(
        self,
        part: str,
        values: Mapping[str, object],
        *,
        micro_batch: int | None = None,
        per_rank: bool = False,
    ) -> None:
        if part == "weights":
            self.faults.see_weights(values)
        self._in_step().capture(part, values, micro_batch, per_rank)

    def capture_gradients(self) -> None:
        for name, source in self.tracked.items():
            self.capture("gradients", _objects.gradients(name, source))

    def add_samples(self, ids: Iterable[object]) -> None:
        self._in_step().samples.extend(sample_texts(ids))

    def add_metric(self, name: str, value: float) -> None:
        # As text, because JSON has no NaN and repr() keeps every bit.
        self._in_step().metrics.append((str(name), repr(value)))

    def conclude(self, outcome: str, cells: Iterable[int] | None) -> None:
        self._in_step()
        members = sorted(range(self._config["cells"]) if cells is None else cells)
        self.send({"event": outcome, **self._step_and_attempt(), "cells": members})

    def note_checkpoint(self, event: str, step: int) -> None:
        fields = {"event": event, "step": int(step), "pid": self.pid}
        if event == "resumed":
            self.flush()
            place = (self._cell, self._rank)
            self._config |= self._ask({"op": "resume", "event": fields, "place": place})
        else:
            self.send(fields)

    def send(self, event: wire.Message) -> None:
        self.flush()
        self._ask({"op": "event", "event": event})

    def flush(self) -> None:
        if self._reached:
            points, self._reached = list(self._reached), {}
            where = {"cell": self._cell, "rank": self._rank, "engine": self.engine}
            reached = {"event": "reached", **self._step_and_attempt(), **where, "points": points}
            self._ask({"op": "event", "event": reached})
        if self._evidence.is_empty():
            return
        fields, dump = self._evidence.drain()
        who = {"cell": self._cell, "rank": self._rank, "shard": self._shard}
        event = {"event": "evidence", **self._step_and_attempt(), **who, **fields}
        self._ask({"op": "event", "event": event}, dump)

    def await_collector(self) -> None:
        """Return once the collector is free, which a slow disk may put off."""
        self._ask({"op": "ping"})

    def _ask(self, message: wire.Message, payload: bytes = b"") -> wire.Message:
        reply, _ = self._channel.ask(message, payload)
        if "error" in reply:
            raise UsageError(reply["error"])
        return reply

    def _step_and_attempt(self) -> dict[str, Any]:
        return {"step": self._step, "attempt": self._attempt}

    def _in_step(self) -> Evidence:
        if self._step is None:
            raise UsageError("Call probe.begin_step(step) before you record anything in a step.")
        return self._evidence


_session: Session | None = None


def current() -> Session | None:
    """This process's session, or None outside the harness. A forked child opens its own."""
    global _session
    if _session is None or _session.pid != os.getpid():
        endpoint = os.environ.get(wire.PROBE_VARIABLE)
        _session = Session(endpoint) if endpoint else None
    return _session
