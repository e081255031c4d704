"""Striking at the planned moment. A process waits for the first fault that had not yet fired."""

import json
import os
import signal
import sys
import time
import zlib
from typing import TYPE_CHECKING, Any

from unscathed.core.marks import (
    CUT,
    FIRED,
    KILLING,
    PREEMPTING,
    REACHED_END,
    RESTARTED,
    TRAINED,
    WENT_ON,
    faults_fired,
    is_marked,
    mark,
)

if TYPE_CHECKING:
    from unscathed.probe._attached.process import Life

_STRUCK, _JOINED = "struck-{}-{}", "joined-{}-{}"
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.125, 8.0


class Striker:
    def __init__(self, life: "Life") -> None:
        self._life = life
        self._shared: str = life.briefing["shared"]
        waiting = life.briefing["triggers"][life.generation :]
        self._trigger: dict[str, Any] = waiting[0] if waiting else {}
        self._has_cut_writes = False
        self._pause_s = _FIRST_PAUSE_S
        # Processes with one command line are one program, started again.
        self._program = zlib.crc32(repr((life.cell, sys.orig_argv[1:])).encode())
        last = life.generation - 1
        if not life.helping and is_marked(self._shared, _STRUCK.format(last, self._program)):
            mark(self._shared, RESTARTED.format(last))

    def step_starts(self) -> None:
        life = self._life
        if life.generation and not life.position and not life.helping:
            mark(self._shared, RESTARTED.format(life.generation - 1))
        self.reach("step_start")

    def reach(self, point: str, named: bool = False) -> None:
        if self._is_due(point=point, named=named, position=self._life.position):
            self._strike()

    def reach_file(self, op: str, position: int | None, nth: int, ordinal: int) -> None:
        which = {"ordinal": ordinal} if self._trigger.get("nth") is None else {"nth": nth}
        if self._is_due(point="save", op=op, position=position, **which):
            self._strike()

    def update_made(self) -> None:
        life = self._life
        time.sleep(life.briefing["pause_s"])
        if life.position == 1:
            mark(self._shared, TRAINED.format(life.generation))
        if self._has_cut_writes:
            # The job has outlived a failed write. What did that leave to resume from?
            self._kill()
        if life.position == life.briefing["updates"]:
            mark(self._shared, REACHED_END)
        if life.briefing["heals_live"]:
            self._let_others_join()
        self.reach("optimizer_step")

    def _is_due(self, **here: object) -> bool:
        trigger = self._trigger
        if any(trigger.get(key) != value for key, value in here.items()):
            return False
        # A preemption reaches every rank.
        is_ours = trigger["kind"] == "preempt" or trigger["rank"] == self._life.rank
        return bool(is_ours and trigger["cell"] == self._life.cell)

    def _strike(self) -> None:
        trigger, self._trigger, life = self._trigger, {}, self._life
        fired = FIRED.format(life.generation)
        if trigger["kind"] != "preempt" and is_marked(self._shared, fired):
            return
        if trigger["waits"]:
            life.files.await_quiet()
        is_handled = callable(signal.getsignal(signal.SIGTERM))
        life.record("fired", index=life.generation, handles_sigterm=is_handled)
        if trigger["size"] is not None:
            self._have_writes_cut(trigger["size"], kills=trigger["kind"] == "torn_write")
        mark(self._shared, _STRUCK.format(life.generation, self._program))
        mark(self._shared, fired)
        if trigger["kind"] == "kill":
            self._kill()
        elif trigger["kind"] == "preempt":
            self._preempt()

    def _preempt(self) -> None:
        try:
            if self._life.briefing["signals_the_group"]:
                mark(self._shared, PREEMPTING)
        finally:
            # Also if the death of a worker has raised an error here.
            signal.raise_signal(signal.SIGTERM)

    def _have_writes_cut(self, size: int, kills: bool) -> None:
        """The reaper does that, from the moment that the fault is marked as fired."""
        self._has_cut_writes = True
        with open(os.path.join(self._shared, CUT.format(self._life.generation)), "w") as file:
            json.dump({"pid": os.getpid(), "size": size, "kills": kills}, file)

    def _kill(self) -> None:
        mark(self._shared, KILLING)
        if self._life.helping:
            os.kill(self._life.helping.pid, signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)

    def _let_others_join(self) -> None:
        """A small job would end before a lost replica has even started, and nothing would heal.

        It cannot simply wait, since a replica joins only when the others begin a step.
        """
        life = self._life
        struck = [t["cell"] for t in life.briefing["triggers"][: faults_fired(self._shared)]]
        mark(self._shared, _JOINED.format(life.cell, struck.count(life.cell)))
        others = (
            _JOINED.format(cell, struck.count(cell)) for cell in range(life.briefing["cells"])
        )
        if all(is_marked(self._shared, name) for name in others):
            self._pause_s = _FIRST_PAUSE_S
        else:
            # Its first such update may be the one that the lost replica still took part in.
            if struck and self._pause_s > _FIRST_PAUSE_S:
                mark(self._shared, WENT_ON.format(len(struck) - 1))
            time.sleep(self._pause_s)
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
