"""Analysing a job's timings while it runs. It only reads files, so no rank ever waits for it."""

import dataclasses
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.profiler.analysis.api import analyse_table
from unscathed.profiler.analysis.metrics import TensorBoard, metrics_at
from unscathed.profiler.analysis.reading import Tail, files_in
from unscathed.profiler.analysis.table import tabulate
from unscathed.profiler.analysis.window import Window
from unscathed.profiler.failures import Failures, never_raises
from unscathed.profiler.findings import Analysis
from unscathed.profiler.stages import Record


class Monitor:
    """Judges the latest steps in `folder`, since the last change of members.

    At each new step, `metrics(values, step)` is called and `tensorboard` gets the same values.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        metrics: Callable[[dict[str, float], int], object] | None = None,
        tensorboard: str | os.PathLike[str] | None = None,
    ) -> None:
        self.failures = Failures()
        self._folder = Path(folder)
        self._listeners = [metrics] if metrics else []
        if tensorboard is not None:
            self._listeners.append(TensorBoard(Path(tensorboard)).write)
        self._tails: dict[Path, Tail] = {}
        self._window = Window()
        self._last_step: int | None = None
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def poll(self, *, is_final: bool = False) -> Analysis:
        """Read what is new. `is_final` says that no rank has any more to write."""
        records, first_step = self._window.advance(self._read(), is_final=is_final)
        analysis = analyse_table(table := tabulate(records))
        recent = tuple(one for one in analysis.stragglers if one.last_step >= first_step)
        analysis = dataclasses.replace(analysis, stragglers=recent)
        if len(table.step) and (step := int(table.step[-1])) != self._last_step:
            self._last_step = step
            for listener in self._listeners:
                listener(metrics_at(step, table, analysis), step)
        return analysis

    def start(self, interval_s: float = 30) -> "Monitor":
        """Poll on a thread of its own, on which an error is logged and goes no further."""
        if not 0 < interval_s < threading.TIMEOUT_MAX:
            raise UsageError(f"The interval is {interval_s:g}. Use more than 0 seconds.")
        self._thread = threading.Thread(target=self._work, args=(interval_s,), daemon=True)
        self._thread.start()
        return self

    def stop(self) -> None:
        """Poll once more, and end the thread."""
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def _work(self, interval_s: float) -> None:
        while not self._stopping.wait(interval_s):
            self._poll_quietly(is_final=False)
        self._poll_quietly(is_final=True)

    @never_raises
    def _poll_quietly(self, *, is_final: bool) -> None:
        self.poll(is_final=is_final)

    def _read(self) -> Iterator[Record]:
        # No rank may have written yet.
        for path in files_in(self._folder) if self._folder.exists() else ():
            yield from self._tails.setdefault(path, Tail(path)).read()
