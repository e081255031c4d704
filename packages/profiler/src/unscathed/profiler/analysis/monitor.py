"""Analysing a job's timings while it runs. It only reads files, so no rank ever waits for it."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.profiler.analysis.api import conclude
from unscathed.profiler.analysis.memberships import stretches
from unscathed.profiler.analysis.metrics import metrics_at
from unscathed.profiler.analysis.reading import Tail, files_in
from unscathed.profiler.analysis.table import tabulate
from unscathed.profiler.analysis.tensorboard import TensorBoard
from unscathed.profiler.findings import Analysis
from unscathed.profiler.recording.mishaps import Mishaps, harmless
from unscathed.profiler.stages import Record

WINDOW_STEPS = 128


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
        self.mishaps = Mishaps()
        self._folder = Path(folder)
        self._listeners = [metrics] if metrics else []
        if tensorboard is not None:
            self._listeners.append(TensorBoard(Path(tensorboard)).write)
        self._tails: dict[Path, Tail] = {}
        self._recent: defaultdict[str, deque[Record]] = defaultdict(
            lambda: deque(maxlen=2 * WINDOW_STEPS)
        )
        self._heard_before: set[str] = set()
        self._last_step: int | None = None
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def poll(self, *, is_final: bool = False) -> Analysis:
        """Read what is new. `is_final` says that no rank has any more to write."""
        heard = self._read()
        awaited, self._heard_before = set() if is_final else heard | self._heard_before, heard
        window = self._window(awaited)
        table = tabulate(window)
        analysis = conclude(table, stretches(table))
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
        """After one last poll."""
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def _work(self, interval_s: float) -> None:
        while not self._stopping.wait(interval_s):
            self._poll_quietly(is_final=False)
        self._poll_quietly(is_final=True)

    @harmless
    def _poll_quietly(self, *, is_final: bool) -> None:
        self.poll(is_final=is_final)

    def _read(self) -> set[str]:
        heard = set()
        # No rank may have written yet.
        for path in files_in(self._folder) if self._folder.exists() else ():
            for record in self._tails.setdefault(path, Tail(path)).read():
                record.pop("timeline", None)
                self._recent[record["life"]].append(record)
                heard.add(record["life"])
        return heard

    def _window(self, awaited: set[str]) -> list[Record]:
        """Ranks write at their own pace, so it ends where the last of the living has got to."""
        if not self._recent:
            return []
        self._forget_the_replaced()
        newest = max(self._recent.values(), key=lambda records: records[-1]["start"])
        end = min(
            self._recent[life][-1]["step"]
            for life in {newest[-1]["life"], *(awaited & self._recent.keys())}
        )
        spans = [(held[0]["step"], held[-1]["step"]) for held in self._recent.values()]
        changes = [step for first, last in spans for step in (first, last + 1) if step <= end]
        steps = {record["step"] for held in self._recent.values() for record in held}
        since = max(changes, default=end)
        kept = set(sorted(step for step in steps if since <= step <= end)[-WINDOW_STEPS:])
        for life, held in list(self._recent.items()):
            if held[-1]["step"] < since - 1:
                del self._recent[life]
        return [r for held in self._recent.values() for r in held if r["step"] in kept]

    def _forget_the_replaced(self) -> None:
        """After a rollback, their last steps are ahead of their successors'."""
        by_age = sorted(self._recent.values(), key=lambda held: held[0]["start"])
        latest = {(held[0]["cell"], held[0]["rank"]): held for held in by_age}
        self._recent.clear()
        self._recent.update({held[0]["life"]: held for held in latest.values()})
