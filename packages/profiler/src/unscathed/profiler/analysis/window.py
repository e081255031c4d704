"""The records that a live analysis keeps: the latest steps of the present members."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from unscathed.profiler.analysis.history import HISTORY_STEPS
from unscathed.profiler.recording.writer import RECORDS_HELD
from unscathed.profiler.stages import WARM_UP_STEPS, Record

WINDOW_STEPS = 128


@dataclass
class _Process:
    first: Record
    # A rank may be this far ahead of one that has yet to write.
    latest: deque[Record] = field(default_factory=lambda: deque(maxlen=RECORDS_HELD + WINDOW_STEPS))

    @property
    def last_step(self) -> int:
        return int(self.latest[-1]["step"])


class Window:
    def __init__(self) -> None:
        self._processes: dict[str, _Process] = {}
        self._heard_before: set[str] = set()
        self._members: set[str] = set()
        # The members' first steps together, against which everyone may have become slower.
        self._past: list[Record] = []

    def advance(self, news: Iterable[Record], *, is_final: bool) -> tuple[list[Record], int]:
        """The records to judge, and the first step that is not only there as the past."""
        heard = set()
        for record in news:
            record.pop("timeline", None)
            self._processes.setdefault(record["life"], _Process(record)).latest.append(record)
            heard.add(record["life"])
        awaited, self._heard_before = set() if is_final else heard | self._heard_before, heard
        if not self._processes:
            return [], 0
        records = self._since_the_last_change(awaited)
        steps = sorted({record["step"] for record in records})
        if (members := {record["life"] for record in records}) != self._members:
            self._members, self._past = members, []
        if not self._past and len(steps) >= (enough := WARM_UP_STEPS + HISTORY_STEPS):
            self._past = [record for record in records if record["step"] <= steps[enough - 1]]
        first = min(steps[-WINDOW_STEPS:], default=0)
        past = [record for record in self._past if record["step"] < first]
        return past + [record for record in records if record["step"] >= first], first

    def _since_the_last_change(self, awaited: set[str]) -> list[Record]:
        """The records since the members last changed, up to the step that all have written."""
        # After a rollback, a process that was replaced is ahead of its successor.
        by_age = sorted(self._processes.values(), key=lambda process: process.first["start"])
        processes = list(
            {(process.first["cell"], process.first["rank"]): process for process in by_age}.values()
        )
        self._processes = {process.first["life"]: process for process in processes}
        newest = max(processes, key=lambda process: process.latest[-1]["start"])
        living = [
            newest,
            *(process for name, process in self._processes.items() if name in awaited),
        ]
        end = min(process.last_step for process in living)
        changes = (
            step for process in processes for step in (process.first["step"], process.last_step + 1)
        )
        since = max((step for step in changes if step <= end), default=end)
        for process in processes if self._past else ():
            while (
                len(process.latest) > WINDOW_STEPS and process.latest[WINDOW_STEPS]["step"] <= end
            ):
                process.latest.popleft()
        return [r for process in processes for r in process.latest if since <= r["step"] <= end]
