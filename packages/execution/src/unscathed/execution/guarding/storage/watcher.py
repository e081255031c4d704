"""From the job's calls on {out} and on its bucket to changes, each of which a fault may strike."""

import errno
import os
from collections.abc import Generator, Iterator

from unscathed.core import clock
from unscathed.core.marks import STOP_JOB, TO_GUARD, faults_fired, is_marked, mark
from unscathed.core.probe_config import ProbeConfig
from unscathed.execution.guarding.calls import LOOKUPS, Call
from unscathed.execution.guarding.out_log import OutLog
from unscathed.execution.guarding.preemption import signal_rest_of_group
from unscathed.execution.guarding.seccomp import GO_ON, Deciding, Reply
from unscathed.execution.guarding.settings import Filter, RunSettings
from unscathed.execution.guarding.storage.crash_states import CrashRecorder
from unscathed.execution.guarding.storage.injectors import injector_of
from unscathed.execution.guarding.storage.listing import digest_of_listing
from unscathed.execution.guarding.storage.operations import Operations
from unscathed.execution.guarding.storage.processes import JobProcess, JobProcesses
from unscathed.execution.guarding.storage.s3_requests import LONGEST_REQUEST_LINE, parse_request
from unscathed.execution.guarding.undo_log import UndoLog

_YES, _NO = Reply(errno.EEXIST), Reply(errno.ENOENT)


class Watcher:
    def __init__(self, config: ProbeConfig, settings: RunSettings, cell: int, outside: UndoLog):
        self._config, self._out = config, f"{config.out}/"
        self._messages = f"{config.shared}/{TO_GUARD},"
        self._sees_requests = Filter.load(os.path.dirname(config.shared)).sees_requests
        self._hides_files = any(fault.traits.ops == ("read",) for fault in config.faults)
        self._processes = JobProcesses(config, cell)
        self._log = OutLog(config.shared, config.out, settings.kept)
        self._crashes = CrashRecorder(config)
        self._injectors = {
            index: injector_of(fault)(fault, index, config, outside)
            for index, fault in enumerate(config.faults)
        }

    def close(self) -> None:
        self._log.close()
        self._crashes.close()

    def watches(self, call: Call) -> bool:
        """Whether a call that changes nothing is of interest."""
        is_wanted = self._hides_files if call.op in LOOKUPS else call.op == "open"
        return is_wanted and faults_fired(self._config.shared) > 0

    def judge(self, call: Call, paths: list[str]) -> Deciding:
        path = paths[-1] if paths else self._out
        if path.startswith(self._messages):
            return (yield from self._hear(call, *path.removeprefix(self._messages).split(",")))
        if path.startswith("socket:") and self._sees_requests and call.op in ("write", "send"):
            if request := parse_request(call.head(LONGEST_REQUEST_LINE)):
                return (yield from (yield from self._operations_of(call)).request(call, request))
        elif any(f"{given}/".startswith(self._out) for given in (path, *paths)):
            return (yield from (yield from self._operations_of(call)).call(call, paths))
        return GO_ON

    def _operations_of(self, call: Call) -> Generator[None, None, Operations]:
        process = self._processes.owner(call)
        # The harness is about to kill it, and it must change nothing until then.
        while is_marked(self._config.shared, STOP_JOB.format(process.generation)):
            yield
        return self._operations(process)

    def _operations(self, process: JobProcess) -> Operations:
        injector = self._injectors.get(process.generation)
        return Operations(process, self._config.out, self._log, injector, self._crashes)

    def _hear(self, call: Call, what: str, rank: str, updates: str, *more: str) -> Deciding:
        """A message from the probe."""
        if what == "begin":
            name, cell, generation, program, parent = more
            facts = name, int(cell), int(generation), program
            self._processes.add(JobProcess(self._config, call.process, *facts), int(parent))
        # A process that native code has forked still has its parent's probe.
        if not (process := self._processes.by_pid.get(call.process)):
            return _NO
        process.rank, files = int(rank), process.files
        match what:
            case "forward":
                has_saved_or_loaded, files.has_saved_or_loaded = files.has_saved_or_loaded, False
                return _YES if has_saved_or_loaded else _NO
            case "step":
                process.training_thread = call.thread
                yield from self._move_on(process)
            case "update":
                process.updates, process.last_update = int(updates), clock.now()
                if injector := self._injectors.get(process.generation):
                    yield from injector.after_update(process)
            case "exit":
                yield from self._operations(process).notice_mappings()
                files.move_on()
                if injector := self._injectors.get(process.generation):
                    yield from injector.before_exit(process)
            case "list":
                # It may be changing, if another rank is ahead. The digest then equals no other.
                digest = digest_of_listing(self._config.out, self._config.logs)
                process.record("listing", digest=digest)
            case "saved":
                has_saved, files.has_saved = files.has_saved, False
                return _YES if has_saved else _NO
            case "quiet":
                yield from files.await_quiet()
            case "crash":
                self._crashes.record(int(*more), process)
            case "signal":
                signal_rest_of_group(process.pid, int(*more))
            case "stop":
                mark(self._config.shared, STOP_JOB.format(process.generation))
                while True:
                    yield
        return _NO

    def _move_on(self, process: JobProcess) -> Iterator[None]:
        yield from self._operations(process).notice_mappings()
        files = process.files
        files.move_on()
        if files.is_saving or (process.generation and not process.updates):
            files.is_saving = False
            process.record("moved_on")
