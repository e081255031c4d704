"""Stores a phase's record on the harness's side, and lets each fault fire once.

An event is acknowledged only when it is in its file, so losing a rank or its node loses nothing
that a commit relies on. Each event gets a sequence number, so a reader can tell if one is missing.
"""

import contextlib
import functools
import json
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from pydantic import ValidationError

from unscathed.core import wire
from unscathed.core.record.base import FORMAT, first_problem
from unscathed.core.record.events import EVENT, EXECUTION_FILE, AnyEvent, Evidence, Outcome, Stall
from unscathed.core.record.plan import PlannedPhase
from unscathed.execution.recording.external_faults import ExternalFaults, Ranks, Reporter
from unscathed.execution.recording.requests import Requests, allow_connections
from unscathed.modes import FTTestMode

Listener = Callable[[AnyEvent], None]


class Collector:
    def __init__(
        self,
        folder: Path,
        mode: FTTestMode,
        phase: PlannedPhase,
        listener: Listener,
        host: str,
        ranks: Ranks | None = None,
    ) -> None:
        allow_connections(mode.world_size + mode.engines)
        self._folder = folder
        self._mode = mode
        self._phase = phase
        self._listener = listener
        self._lock = threading.RLock()
        self._started = time.monotonic()
        self._seq = 0
        self._processes = 0
        self._fired: set[int] = set()
        self._attempts: dict[int, int] = {}
        # The tries at each step before the command's latest start, and before the job's, which is
        # later if a launcher of its own has restarted it.
        self._before_launch: dict[int, int] = {}
        self._before_resume: dict[int, int] = {}
        self._resumed: set[tuple[int, ...]] = set()
        self._stalls: dict[Stall, float] = {}
        self._strikes_in_launch: list[Stall] = []
        # When a lost cell was started again, if no step has committed since.
        self._restarted_at: float | None = None
        self._external = ExternalFaults(ranks, self._fire_on_time)
        self.is_preempted = False
        self.restarts_itself = False
        self.failure: OSError | None = None
        self._store(EXECUTION_FILE, {"event": "process", "format": FORMAT})
        self._requests = Requests()
        self._server = wire.Server(self._serve, host)
        self.endpoint = self._server.endpoint

    def close(self) -> None:
        self._server.close()
        self._requests.close()
        self._external.close()

    def note(self, event: str, **fields: object) -> None:
        """Store an event of execution's own."""
        self._store(EXECUTION_FILE, {"event": event, **fields})

    def note_launch(self) -> None:
        with self._lock:
            self._before_launch = self._before_resume = dict(self._attempts)
            self._resumed.clear()
            self._strikes_in_launch.clear()
            self.is_preempted = False
            self.note("launch")

    def stalled_s(self) -> float:
        """The age of the oldest fault or restart that training has not gone on from."""
        with self._lock:
            now = time.monotonic()
            return now - min([*self._stalls.values(), self._restarted_at or now])

    def supervisors_struck(self) -> int:
        with self._lock:
            kinds = (self._phase.faults[index].traits for index in self._fired)
            # The supervisor writes the checkpoints.
            return sum(k.victim in ("supervisor", "save") and not k.stops_nothing for k in kinds)

    def is_struck_down(self) -> bool:
        """Whether a fault hit this launch of the command, and training has not gone on since."""
        with self._lock:
            return any(stall in self._stalls for stall in self._strikes_in_launch)

    def _serve(self, probe: wire.Channel) -> None:
        hello, _ = probe.receive()
        with self._lock:
            self._processes += 1
            who = Reporter(f"process-{self._processes:04}", hello["pid"], hello.get("rank_id"))
            self._external.reporters.add(who)
            config = self._probe_config()
            self.restarts_itself |= hello.get("restarts_itself", False)
        header = {"event": "process", "format": FORMAT, "pid": hello["pid"]}
        header["node"] = self._external.node_of(who)
        try:
            probe.send({**config, **self._answer(who, {"op": "event", "event": header}, b"")})
        except BaseException:
            self._forget(who)
            raise
        answer = functools.partial(self._answer, who)
        self._requests.take_over(probe, answer, on_leaving=lambda: self._forget(who))

    def _forget(self, who: Reporter) -> None:
        with self._lock:
            self._external.reporters.remove(who)

    def _probe_config(self) -> wire.Message:
        return {
            "cells": self._mode.cells,
            "ranks_per_cell": self._mode.ranks_per_cell,
            "dump_steps": self._phase.dump_steps,
            "dump_limit": self._phase.dump_limit,
            "notes_points": self._phase.notes_points,
            "before_launch": self._before_launch,
            "before_resume": self._before_resume,
            "faults": [
                (index, asdict(fault))
                for index, fault in enumerate(self._phase.faults)
                if index not in self._fired and fault.step < self._phase.end_step
            ],
        }

    def _answer(self, who: Reporter, request: wire.Message, dump: bytes) -> wire.Message:
        try:
            with self._lock:
                return self._carry_out(who, request, dump)
        except ValidationError as error:
            return {"error": f"The probe was given a wrong value: {first_problem(error)}."}
        except OSError as error:
            self.failure = error
            return {"error": f"The record cannot be stored: {error}."}

    def _carry_out(self, who: Reporter, request: wire.Message, dump: bytes) -> wire.Message:
        if (op := request["op"]) == "fire":
            return {"granted": self._fire(who, request["index"])}
        if op == "arm":
            self._external.arm(who, request["index"], self._phase.faults[request["index"]])
        elif op == "identify":
            who.cell, who.engine = request["cell"], request["engine"]
        elif op != "ping":
            self._store(who.name, request["event"], dump)
        return {"before_resume": self._resume(tuple(request["place"]))} if op == "resume" else {}

    def _fire(self, who: Reporter, index: int) -> bool:
        fault = self._phase.faults[index]
        if index in self._fired or not self._external.can_strike(who, fault):
            return False
        bystanders = self._external.bystanders(who, fault, self._mode.cells)
        self._store(who.name, {"event": "fired", "index": index} | bystanders)
        self._fired.add(index)
        self._count_attempt(fault.step, fault.attempt)
        self._stalls[stall := Stall(fault)] = time.monotonic()
        if not fault.is_action:
            self._strikes_in_launch.append(stall)
        self.is_preempted |= fault.traits.is_graceful
        self._external.strike(who, fault, lambda what: self._note_effect(index, what))
        return True

    def _fire_on_time(self, who: Reporter, index: int) -> None:
        self._answer(who, {"op": "fire", "index": index}, b"")

    def _note_effect(self, index: int, what: str) -> None:
        with contextlib.suppress(OSError):
            self.note("effect", index=index, what=what)

    def _resume(self, place: tuple[int, ...]) -> dict[int, int]:
        """Ranks resume at their own pace, so the job starts over when one does so a second time."""
        with self._lock:
            if place in self._resumed:
                self._before_resume = dict(self._attempts)
                self._resumed.clear()
                self.restarts_itself |= any(
                    not s.fault.traits.stops_nothing for s in self._strikes_in_launch
                )
            self._resumed.add(place)
            return self._before_resume

    def _store(self, name: str, fields: wire.Message, dump: bytes = b"") -> None:
        with self._lock:
            line = {"seq": self._seq, "t": round(time.monotonic() - self._started, 6), **fields}
            if dump:
                line["dump"] = (
                    "dumps/step_{step}/cell{cell}_rank{rank}_{seq}.safetensors".format_map(line)
                )
            event = EVENT.validate_python(line)
            if dump:
                path = self._folder / line["dump"]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(dump)
            # Opened anew each time, so that a rank costs no more open files than its connection.
            with open(f"{self._folder}/events/{name}.jsonl", "ab") as file:
                file.write(json.dumps(line, separators=(",", ":")).encode() + b"\n")
            self._seq += 1
            if isinstance(event, Evidence | Outcome):
                self._count_attempt(event.step, event.attempt)
            self._stalls = {s: since for s, since in self._stalls.items() if not s.ends_with(event)}
            if event.event in ("restart", "commit", "finish"):
                since = self._restarted_at or time.monotonic()
                self._restarted_at = since if event.event == "restart" else None
            self.is_preempted &= event.event != "finish"
            self._listener(event)
            self._external.note(event)

    def _count_attempt(self, step: int, attempt: int) -> None:
        self._attempts[step] = max(self._attempts.get(step, 0), attempt + 1)
