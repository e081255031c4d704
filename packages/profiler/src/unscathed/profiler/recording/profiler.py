"""The profiler as a job sees it."""

import atexit
import os
import secrets
from collections.abc import Callable, Iterable
from pathlib import Path
from threading import get_ident
from typing import Any

from unscathed.core.errors import UsageError
from unscathed.profiler import stages
from unscathed.profiler.failures import Failures, never_raises
from unscathed.profiler.protocol import NO_TIMER, Timer
from unscathed.profiler.recording.identity import guess_place, initialised_distributed
from unscathed.profiler.recording.recorder import Recorder
from unscathed.profiler.recording.writer import FolderWriter
from unscathed.profiler.stages import Record

_IDLE = {stages.OTHER, stages.GC, stages.QUEUED, stages.WAITING}


class Profiler:
    """Times the steps of this process. It only observes, and none of its methods raises.

    `to` is a folder that all ranks share, or a function that takes each step's record, or None to
    time nothing. Ranks with one `shard` are compared with each other. Give `world` a name if the
    job has several torch.distributed worlds.
    """

    def __init__(
        self,
        to: str | os.PathLike[str] | Callable[[Record], None] | None,
        *,
        cell: int | None = None,
        rank: int | None = None,
        shard: str | None = None,
        world: str = "",
    ) -> None:
        self.failures = Failures()
        self.world = world
        self._given = (cell, rank, shard)
        self._header: Record = {}
        self._pid = os.getpid()
        self._timers: dict[str, Timer] = {}
        self._undo: list[Callable[[], None]] = []
        self._steps_are_given = self._work_is_given = self._watches_collectives = False
        self._next_step = 0
        self._recorder: Recorder | None = None
        self._thread: int | None = None
        if to is not None:
            self._open(to)

    @property
    def dropped(self) -> dict[str, int]:
        """The `steps` and the timeline's `marks` that were lost so far, and the `errors`."""
        return dict(self.failures.counts)

    def attach(self, model: Any, optimizer: Any = None, *, layers: bool = False) -> "Profiler":
        """Time a Megatron model, a list of its chunks, or any torch module, and count its steps.

        With `layers`, attention and MoE layers have stages of their own in the forward pass.
        """
        self._attach(model, optimizer, layers)
        return self

    @never_raises
    def begin_step(self, step: int) -> None:
        """End the last step and start this one. From the first call on, `attach` counts none."""
        if self._recorder and not self._steps_are_given:
            self._steps_are_given, self._recorder.totals = True, None
        self._begin(int(step))

    def stage(self, name: str) -> Timer:
        """A context manager that times a stage. A stage within it has its time to itself."""
        if get_ident() != self._thread:
            return NO_TIMER
        try:
            return self._timers[name]
        except (KeyError, TypeError):
            return self.timer(name)

    def communication(self, group: str) -> Timer:
        """As `stage`, for a collective of your own. All who take part give the same `group`."""
        return self.stage(f"{stages.GROUP_PREFIX}{group}")

    @never_raises
    def work(self, lengths: Iterable[int]) -> None:
        """Add sequences of these lengths to the step's work. `attach` then guesses none."""
        if getattr(lengths, "is_cuda", False):
            raise UsageError("work() was given a GPU tensor, which it would have to wait for.")
        totals = self._recorder and self._recorder.totals
        if totals and not self._work_is_given:
            totals.tokens = totals.squares = 0
        self._work_is_given = True
        self._add_work(lengths.tolist() if hasattr(lengths, "tolist") else lengths)

    @never_raises
    def close(self) -> None:
        """Store the last step, and take the hooks out. It is called at exit."""
        recorder, self._recorder, self._thread = self._recorder, None, None
        if recorder and os.getpid() == self._pid:
            atexit.unregister(self.close)
            recorder.close()
            while self._undo:
                self._undo.pop()()

    # The rest is for the hooks and the probe.

    def timer(self, name: str) -> Timer:
        """`stage`, for the thread on which autograd works for the job's."""
        if self._recorder is None:
            return NO_TIMER
        if (name := str(name)) not in self._timers:
            if (timer := self._recorder.timer(name)) is NO_TIMER:
                return timer
            self._timers[name] = self._wrapped(name, timer)
        return self._timers[name]

    def is_on_its_thread(self) -> bool:
        return get_ident() == self._thread

    def count_step(self) -> None:
        if not self._steps_are_given:
            self._begin(self._next_step)

    def guess_work(self, lengths: Iterable[int], times: int = 1) -> None:
        if not self._work_is_given:
            self._add_work(lengths, times)

    def at_close(self, undo: Callable[[], None]) -> None:
        self._undo.append(undo)

    def _wrapped(self, name: str, timer: Timer) -> Timer:
        return timer

    @never_raises
    def _open(self, to: str | os.PathLike[str] | Callable[[Record], None]) -> None:
        if not callable(to):
            to = writer = FolderWriter(Path(to), self.failures.lose_steps)
            self.at_close(writer.close)
        self._sink = to
        self._recorder, self._thread = Recorder(self._emit, self.failures), get_ident()
        atexit.register(self.close)

    @never_raises
    def _attach(self, model: Any, optimizer: Any, layers: bool) -> None:
        if self._recorder:
            from unscathed.profiler.hooks.models import attach

            attach(self, model, optimizer, layers)

    def _begin(self, step: int) -> None:
        if self._recorder is None:
            return
        if step < 0:
            raise UsageError(f"begin_step() was given {step}. Count from 0.")
        self._thread, self._next_step = get_ident(), step + 1
        if not self._watches_collectives and initialised_distributed():
            from unscathed.profiler.hooks.collectives import watch

            self._watches_collectives = True
            # Now, since the job may have left its world by the time that a step is stored.
            self._identify()
            watch(self)
        self._recorder.begin_step(step)

    def _add_work(self, lengths: Iterable[int], times: int = 1) -> None:
        if self._recorder and (totals := self._recorder.totals):
            for length in map(int, lengths):
                totals.tokens += times * length
                totals.squares += times * length * length

    def _identify(self) -> None:
        cell, rank, shard = self._given
        if cell is None:
            cell, guessed_rank, guessed_shard = guess_place()
            shard = shard or (guessed_shard if rank is None else None)
            rank = guessed_rank if rank is None else rank
        place = {"cell": int(cell), "rank": int(rank or 0)}
        shard = str(shard or f"rank{rank or 0}")
        process_id = self._header.get("life") or secrets.token_hex(6)
        self._header = {"event": stages.EVENT, "format": stages.FORMAT, "life": process_id, **place}
        self._header["shard"] = shard

    def _emit(self, fields: Record) -> None:
        # Such as the time between a job's last step and its end.
        if not fields["groups"] and fields["stages"].keys() <= _IDLE:
            return
        if not self._header:
            self._identify()
        self._sink({**self._header, **fields, "dropped": self.dropped})
