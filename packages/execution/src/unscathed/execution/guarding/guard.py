"""The reaper's side of guarding: it answers each of the job's calls, at once or later."""

import errno
import fcntl
import os
import shutil
import traceback

from unscathed.core.probe_config import CONFIG_FILE, ProbeConfig
from unscathed.execution.guarding.calls import LOOKUPS, Call
from unscathed.execution.guarding.outside import OutsideGuard
from unscathed.execution.guarding.seccomp import GO_ON, Deciding, Listener, Reply, Request
from unscathed.execution.guarding.settings import CURRENT_RUN, RECORDING, RunSettings
from unscathed.execution.guarding.storage.watcher import Watcher


class Guard:
    """One reaper's. The preloader's reaper outlives a run, and so meets many."""

    def __init__(self, scratch: str, cell: int) -> None:
        self._scratch, self._cell = scratch, cell
        self._run: _Run | None = None
        self._held: dict[Request, Deciding] = {}
        self._lock = os.open(scratch, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_SH)

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def serve(self, listener: Listener) -> None:
        if not (request := listener.receive()):
            return
        if run := self._current_run():
            self._decide(listener, request, run.judge(Call(request)))
            for log in run.outside.logs:
                log.after_call()
        else:
            listener.answer(request, GO_ON)

    def reconsider(self, listener: Listener) -> None:
        """Call often while it is holding calls."""
        held, self._held = self._held, {}
        for request, deciding in held.items():
            if listener.is_waiting(request):
                self._decide(listener, request, deciding)

    def clean_up_for_the_harness(self) -> None:
        """Call if that has died, once this reaper's processes have too."""
        # This waits until the other reapers have killed theirs.
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        # The job's own files may hold secrets that nobody is left to mask.
        jobs_own = [os.path.realpath(f"{self._scratch}/{RECORDING}")]
        if run := self._current_run():
            run.outside.log.undo()
            jobs_own += [run.config.out, run.settings.kept]
        for folder in (*jobs_own, self._scratch):
            shutil.rmtree(folder, ignore_errors=True)
        if run and run.config.keeps_out:
            os.makedirs(run.config.out, exist_ok=True)

    def _decide(self, listener: Listener, request: Request, deciding: Deciding) -> None:
        try:
            next(deciding)
            self._held[request] = deciding
        except StopIteration as decided:
            listener.answer(request, decided.value)

    def _current_run(self) -> "_Run | None":
        try:
            shared = os.readlink(f"{self._scratch}/{CURRENT_RUN}")
        except FileNotFoundError:
            return None
        if self._run and self._run.config.shared != shared:
            self._run.close()
            self._run = None
        self._run = self._run or _Run(shared, self._cell)
        return self._run


class _Run:
    def __init__(self, shared: str, cell: int) -> None:
        self.config = ProbeConfig.load(f"{shared}/{CONFIG_FILE}")
        self.settings = RunSettings.load(shared)
        self.outside = OutsideGuard(self.config, self.settings)
        self._inside = Watcher(self.config, self.settings, cell, self.outside.log)

    def close(self) -> None:
        for log in self.outside.logs:
            log.close()
        self._inside.close()

    def judge(self, call: Call) -> Deciding:
        # Before any fault there is no restart, and a start opens thousands of files.
        try:
            if (call.only_reads or call.op in LOOKUPS) and not self._inside.watches(call):
                return GO_ON
            paths = call.paths
        except PermissionError:
            # The job may well try a path that is closed to it, which the kernel will refuse.
            if os.access(f"/proc/{call.thread}/cwd", os.F_OK):
                return GO_ON
            message = "the memory of one of the job's processes may not be read"
            self.outside.log.note("error", message=message)
            return Reply(errno.EPERM)
        except (OSError, OverflowError):
            return GO_ON
        if error := self.outside.before(call, paths):
            return Reply(error)
        try:
            return (yield from self._inside.judge(call, paths))
        except (OSError, OverflowError):
            # The caller has died, or has given an argument that the kernel will refuse.
            return GO_ON
        except Exception:
            # Our own error must not look like a crash of the job.
            self.outside.log.note("error", message=traceback.format_exc(limit=-1))
            return GO_ON
