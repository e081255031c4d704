"""Recording, in one run with no fault, the state that each of many crashes would leave."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from unscathed.core.probe_config import ProbeConfig
from unscathed.execution.guarding.out_log import OUT_LOG
from unscathed.execution.guarding.storage.file_log import Change
from unscathed.execution.guarding.storage.injector import Write, is_aimed_at
from unscathed.execution.guarding.storage.processes import JobProcess
from unscathed.execution.guarding.storage.snapshots import Entry, take_snapshot

COPIES, STATE = "copies", "state-{}.json"
# Once the disk is this full, the other plans are run live.
_LEAST_FREE_BYTES = 2 << 30


class StoredState(NamedTuple):
    # The log of the process that is struck.
    victim: str
    # How much there was of each log of events, and of the log of {out}.
    event_bytes: dict[str, int]
    out_log_bytes: int
    files: list[Entry]


class CrashRecorder:
    """A guard's side. The states go to the run's own folder."""

    def __init__(self, config: ProbeConfig) -> None:
        self._config, self.points = config, config.crash_points
        self._lock = os.open(config.shared, os.O_RDONLY)
        # The writes that are to be torn, by the number of their crash point.
        self._torn: dict[int, Change] = {}

    def close(self) -> None:
        os.close(self._lock)

    def before_change(self, process: JobProcess, change: Change) -> None:
        if not self.points:
            return
        # No change may begin while another guard is copying the folder.
        with self._alone():
            pass
        for number, fault in enumerate(self.points):
            if is_aimed_at(fault, process, change):
                if fault.size is None:
                    self.record(number, process)
                else:
                    self._torn[number] = change

    def before_write(self, process: JobProcess, change: Change, write: Write) -> None:
        """The file gets a part of the bytes, and the call then writes all of them over that.

        An append would not, so its plan gets no state and is run live.
        """
        for number in [n for n, torn in self._torn.items() if torn is change and not write.appends]:
            if write.size > (room := (self.points[number].size or 0) - change.size):
                del self._torn[number]
                write.keep_only(room)
                self.record(number, process)

    def record(self, number: int, process: JobProcess) -> None:
        folder, shared = self._config.folder, self._config.shared
        path = f"{folder}/{STATE.format(number)}"
        with self._alone():
            if os.path.exists(path) or shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
                return
            os.makedirs(copies := f"{folder}/{COPIES}", exist_ok=True)
            # The logs come first, so that they claim nothing that the files lack.
            with os.scandir(f"{folder}/events") as logs:
                event_bytes = {log.name: log.stat().st_size for log in logs}
            out_log_bytes = os.path.getsize(f"{shared}/{OUT_LOG}")
            files = take_snapshot(self._config.out, copies)
            state = StoredState(f"{process.name}.jsonl", event_bytes, out_log_bytes, files)
            with open(path, "w") as file:
                json.dump(state, file)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)
