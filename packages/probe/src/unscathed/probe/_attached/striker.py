"""Striking at the planned moment. A process waits for the first fault that had not yet fired."""

import contextlib
import ctypes
import os
import resource
import signal
import sys
import time
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from unscathed.core.briefing import FIRED, REACHED_END, RESTARTED, faults_fired, is_marked, mark

if TYPE_CHECKING:
    from unscathed.probe._attached.life import Life

_STRUCK, _AT_WORK, _HEALED = "struck-{}-{}", "at-work-{}", "healed-{}"
_HEALING_PAUSE_S = 0.25


class Striker:
    def __init__(self, life: "Life") -> None:
        self._life = life
        self._shared: str = life.briefing["shared"]
        waiting = life.briefing["triggers"][life.generation :]
        self._trigger: dict[str, Any] = waiting[0] if waiting else {}
        self._room: tuple[int, int] | None = None
        self._updates_alone = 0
        # Processes with one command line are one program, started again.
        self._program = zlib.crc32(repr((life.cell, sys.orig_argv[1:])).encode())
        last = life.generation - 1
        if not life.helping and is_marked(self._shared, _STRUCK.format(last, self._program)):
            mark(self._shared, RESTARTED.format(last))

    def reach(self, point: str, position: int) -> None:
        if point == "step_start" and self._life.generation and not position:
            mark(self._shared, _AT_WORK.format(self._life.generation))
        if self._is_due(point=point, position=position):
            self._strike()

    def reach_file(self, op: str, position: int | None, ordinal: int) -> None:
        if self._is_due(point="file", op=op, position=position, ordinal=ordinal):
            self._strike()

    def update_made(self) -> None:
        life = self._life
        if self._room:
            # The job has outlived a failed write. What did that leave to resume from?
            self._kill()
        if life.position == life.briefing["updates"]:
            mark(self._shared, REACHED_END)
        if life.briefing["heals_live"]:
            self._wait_for_heal()
        self.reach("optimizer_step", life.position)

    @contextlib.contextmanager
    def room_on_disk(self) -> Iterator[None]:
        """The record is not on the job's full disk."""
        if self._room is None:
            yield
            return
        full = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, self._room)
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, full)

    def _is_due(self, **here: object) -> bool:
        trigger = self._trigger
        if any(trigger.get(key) != value for key, value in here.items()):
            return False
        # A preemption reaches every rank.
        is_ours = trigger["kind"] == "sigterm" or trigger["rank"] == self._life.rank
        return bool(is_ours and trigger["cell"] == self._life.cell)

    def _strike(self) -> None:
        trigger, self._trigger, life = self._trigger, {}, self._life
        fired = FIRED.format(life.generation)
        if trigger["kind"] != "sigterm" and is_marked(self._shared, fired):
            return
        life.record("fired", index=life.generation)
        mark(self._shared, _STRUCK.format(life.generation, self._program))
        mark(self._shared, fired)
        if trigger["kind"] == "kill":
            self._kill()
        elif trigger["kind"] == "sigterm":
            signal.raise_signal(signal.SIGTERM)
        else:
            self._limit_files(trigger["size"], fatal=trigger["kind"] == "torn")

    def _kill(self) -> None:
        if self._life.helping:
            os.kill(self._life.helping.pid, signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)

    def _limit_files(self, size: int, fatal: bool) -> None:
        """The kernel then stops any writer, native or not, when a file reaches `size`."""
        self._room = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Python's own function works only on the main thread.
        action = ctypes.c_void_p(signal.SIG_DFL if fatal else signal.SIG_IGN)
        ctypes.CDLL(None).signal(int(signal.SIGXFSZ), action)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, self._room[1]))

    def _wait_for_heal(self) -> None:
        """A small job would end before a lost replica has even started, and nothing would heal."""
        life, fired = self._life, faults_fired(self._shared)
        if life.generation == fired:
            mark(self._shared, _HEALED.format(fired))
        elif not is_marked(self._shared, _HEALED.format(fired)):
            self._updates_alone += 1
            while self._updates_alone > 1 and not is_marked(self._shared, _AT_WORK.format(fired)):
                time.sleep(0.01)
            time.sleep(_HEALING_PAUSE_S)
