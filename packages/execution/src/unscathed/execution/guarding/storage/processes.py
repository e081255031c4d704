"""Which of the job's processes a call is made for. A forked writer or `cp` works for its rank."""

import contextlib
import functools
import json
import os
import time

from unscathed.core import clock
from unscathed.core.marks import faults_fired
from unscathed.core.probe_config import ProbeConfig
from unscathed.core.probe_variables import this_node
from unscathed.core.secrets import Secrets
from unscathed.execution.guarding.calls import Call, status_of
from unscathed.execution.guarding.storage.file_log import Change, FileLog
from unscathed.execution.guarding.storage.mappings import Mappings


class JobProcess:
    """A process that has a log of events. The guard adds to that what it does to files."""

    def __init__(
        self, config: ProbeConfig, pid: int, name: str, cell: int, generation: int, program: str
    ) -> None:
        self.pid, self.name, self.program = pid, name, program
        self.cell, self.generation = cell, generation
        self.parent: JobProcess | None = None
        self.rank = self.updates = 0
        self.training_thread = pid
        self.last_update = 0.0
        self.files, self.mappings = FileLog(self.record, self._name_of), Mappings()
        self._config = config

    def record(self, event: str, **fields: object) -> None:
        line = {"event": event, "t": clock.now(), "rank": self.rank, **fields}
        with open(f"{self._config.folder}/events/{self.name}.jsonl", "ab", buffering=0) as file:
            file.write(json.dumps(line).encode() + b"\n")

    def begin(self, change: Change) -> Change:
        is_training_thread = change.thread == self.training_thread
        return self.files.begin(change, self.updates if is_training_thread else None)

    def _name_of(self, path: str) -> str:
        return self._secrets.mask_known(path.removeprefix(f"{self._config.out}/"))

    @functools.cached_property
    def _secrets(self) -> Secrets:
        return Secrets(self._config.secrets)


class JobProcesses:
    def __init__(self, config: ProbeConfig, cell: int) -> None:
        self._config, self._cell = config, cell
        self.by_pid: dict[int, JobProcess] = {}
        # By generation, what stands for the programs that no Python has started, such as a shell.
        self._others: dict[int, JobProcess] = {}

    def add(self, process: JobProcess, parent: int) -> None:
        process.parent = self._nearest(parent)
        self.by_pid[process.pid] = process

    def owner(self, call: Call) -> JobProcess:
        """The nearest ancestor that trains, or else the nearest that has a log."""
        nearest = process = self._nearest(call.process)
        while process and not process.updates:
            process = process.parent
        return process or nearest or self._other(faults_fired(self._config.shared))

    def _nearest(self, pid: int) -> JobProcess | None:
        with contextlib.suppress(OSError):
            while pid not in self.by_pid and pid not in (0, os.getpid()):
                pid = status_of(pid, b"PPid:")
        return self.by_pid.get(pid)

    def _other(self, generation: int) -> JobProcess:
        if generation not in self._others:
            name = f"{os.getpid()}-{time.monotonic_ns()}"
            other = JobProcess(self._config, os.getpid(), name, self._cell, generation, "")
            facts = {"cell": other.cell, "generation": generation, "node": this_node()}
            other.record("process", format=1, pid=other.pid, **facts)
            self._others[generation] = other
        return self._others[generation]
