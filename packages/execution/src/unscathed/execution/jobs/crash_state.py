"""Starting a run from a recorded crash state, as if the job had run until that crash."""

import json
import os
import stat
import time
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

from unscathed.core.faults.fault import Fault
from unscathed.core.marks import FIRED, mark
from unscathed.core.probe_config import ProbeConfig
from unscathed.core.record.search import Launch
from unscathed.execution.guarding.out_log import OUT_LOG, OutHistory
from unscathed.execution.guarding.storage.crash_states import COPIES, STATE, StoredState
from unscathed.execution.guarding.storage.snapshots import Entry, restore_snapshot
from unscathed.execution.jobs.spoiling import losses


class CrashState:
    def __init__(self, recording: Path, shared: Path, stored: StoredState) -> None:
        """`recording` and `shared` are the folders of the run that recorded it."""
        self._recording, self._shared, self._stored = recording, shared, stored

    @classmethod
    def load(cls, recording: Path, shared: Path, number: int) -> "CrashState | None":
        """None if that run never came to the crash point of that number."""
        if not (path := recording / STATE.format(number)).exists():
            return None
        *logs, files = json.loads(path.read_text())
        return cls(recording, shared, StoredState._make([*logs, list(map(Entry._make, files))]))

    def as_left_by(self, fault: Fault) -> Hashable:
        """Equal for two faults only if a restart finds the same files after them."""
        files = tuple((f.path, stat.S_IFMT(f.mode), f.content) for f in self._stored.files)
        if not fault.loss:
            return files, fault.path if fault.traits.spoils_files else None
        lost = losses(fault, OutHistory.of(self._out_log(shift_s=0)))
        return files, lost and (fault.loss, lost)

    def restore(self, config: ProbeConfig) -> Launch:
        """Gives a run the record and the files up to the crash, which it dates now."""
        stored, folder = self._stored, Path(config.folder)
        restore_snapshot(stored.files, str(self._recording / COPIES), config.out)
        logs = {
            name: list(_lines(self._recording / "events" / name, size, shift_s=0))
            for name, size in stored.event_bytes.items()
        }
        times = [event["t"] for events in logs.values() for event in events]
        shift_s = (now := time.monotonic()) - max(times)
        for name, events in logs.items():
            with (folder / "events" / name).open("w") as file:
                for event in events:
                    print(json.dumps(event | {"t": event["t"] + shift_s}), file=file)
                    if dump := event.get("dump"):
                        os.link(self._recording / dump, folder / dump)
                if name == stored.victim:
                    fired = {"event": "fired", "t": now, "rank": events[-1]["rank"], "index": 0}
                    print(json.dumps(fired), file=file)
        out_log = "".join(f"{json.dumps(line)}\n" for line in self._out_log(shift_s))
        Path(config.shared, OUT_LOG).write_text(out_log)
        mark(config.shared, FIRED.format(0))
        began, message = min(times) + shift_s, "was recorded up to its crash"
        return Launch(cell=0, started=began, ended=now, outcome="struck", message=message)

    def _out_log(self, shift_s: float) -> Iterator[dict[str, Any]]:
        return _lines(self._shared / OUT_LOG, self._stored.out_log_bytes, shift_s)


def _lines(path: Path, size: int, shift_s: float) -> Iterator[dict[str, Any]]:
    """The whole lines among the first `size` bytes."""
    with path.open("rb") as file:
        for line in map(json.loads, file.read(size).split(b"\n")[:-1]):
            yield line | {"t": line["t"] + shift_s}
