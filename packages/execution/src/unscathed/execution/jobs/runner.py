"""The loop that runs any job: start its replicas, watch them, and restart them after a fault."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from unscathed.core.record.search import Launch, LaunchOutcome
from unscathed.execution.jobs.crash_cause import last_words, own_line
from unscathed.execution.process import describe_exit

_POLL_S = 0.005
Interruption = tuple[LaunchOutcome, str]
"""Why the harness ends a job that is still running, and what the job did in words."""


class RunningCommand(Protocol):
    log: Path

    def wait(self, seconds: float) -> int | None: ...

    def stop(self) -> None: ...

    def finish_log(self) -> None: ...


class RestartPolicy:
    """What differs between jobs: how to start one, and which of its ends call for a restart."""

    cells = 1
    # Whether the others run on when one is lost, which then comes back alone if at all.
    returns_alone = False

    def start(self, cell: int, earlier_starts: int) -> RunningCommand:
        raise NotImplementedError

    def restarts_after(self, cell: int, code: int) -> bool:
        """Whether a fault accounts for this exit, and nothing but we would restart the job."""
        raise NotImplementedError

    def interruption(self) -> Interruption | None:
        """Asked while the job runs. A job that is `blocked` or `struck` is started again."""
        raise NotImplementedError

    def may_return(self, cell: int, absent_s: float) -> bool:
        """Whether a replica that comes back alone is due."""
        return True

    def hint_after_crash(self, log: Path) -> str:
        """What to add to the job's last words."""
        return ""

    def before_restart(self) -> None:
        """All replicas are about to be stopped, and started again."""

    def after_last_exit(self) -> None:
        """No replica's command is running."""


class CancelledRunError(Exception):
    """The run was stopped before its end, since the search no longer needs it."""


class _Running(NamedTuple):
    process: RunningCommand
    started: float


class JobRunner:
    def __init__(
        self,
        policy: RestartPolicy,
        folder: Path,
        timeout_s: float,
        is_cancelled: Callable[[], bool] = bool,
    ) -> None:
        self._policy, self._folder = policy, folder
        self._timeout_s, self._is_cancelled = timeout_s, is_cancelled
        self._running: dict[int, _Running] = {}
        # The replicas that are lost, and since when.
        self._absent: dict[int, float] = {}
        self._ended: list[RunningCommand] = []
        self._launches: list[Launch] = []

    def run(self, earlier: Iterable[Launch] = ()) -> tuple[Launch, ...]:
        """Returns each start of a replica, in the order of their ends. No process is left."""
        self._launches += earlier
        try:
            self._start_all()
            self._watch()
        finally:
            self._stop_all("stopped")
            for process in self._ended:
                process.finish_log()
        return tuple(self._launches)

    def _watch(self) -> None:
        deadline = time.monotonic() + self._timeout_s
        while self._running or self._absent:
            time.sleep(_POLL_S)
            if self._is_cancelled():
                raise CancelledRunError
            self._bring_back()
            if self._notice_an_exit():
                continue
            if time.monotonic() > deadline:
                self._stop_all("timeout", f"passed its {round(self._timeout_s, 1):g} s deadline")
            elif not (interruption := self._policy.interruption()):
                continue
            elif interruption[0] in ("blocked", "struck"):
                self._restart_all(interruption[0])
            else:
                self._stop_all(*interruption)

    def _bring_back(self) -> None:
        for cell, since in list(self._absent.items()):
            if self._policy.may_return(cell, time.monotonic() - since):
                del self._absent[cell]
                self._start(cell)

    def _notice_an_exit(self) -> bool:
        for cell, running in self._running.items():
            if (code := running.process.wait(0)) is not None:
                self._on_exit(cell, code)
                return True
        return False

    def _on_exit(self, cell: int, code: int) -> None:
        if self._policy.restarts_after(cell, code):
            self._end(cell, "struck", describe_exit(code))
            if self._policy.returns_alone:
                self._absent[cell] = time.monotonic()
            else:
                self._restart_all("struck")
        elif code:
            self._end(cell, "crashed", describe_exit(code))
            self._stop_all("stopped")
        else:
            self._end(cell, "finished", describe_exit(code))

    def _restart_all(self, outcome: LaunchOutcome) -> None:
        self._policy.before_restart()
        self._stop_all(outcome)
        self._start_all()

    def _start_all(self) -> None:
        for cell in range(self._policy.cells):
            self._start(cell)

    def _start(self, cell: int) -> None:
        started, earlier = time.monotonic(), sum(launch.cell == cell for launch in self._launches)
        self._running[cell] = _Running(self._policy.start(cell, earlier), started)

    def _stop_all(self, outcome: LaunchOutcome, message: str = "") -> None:
        self._absent.clear()
        for cell in list(self._running):
            self._end(cell, outcome, message)

    def _end(self, cell: int, outcome: LaunchOutcome, message: str) -> None:
        process, started = self._running.pop(cell)
        process.stop()
        if not self._running:
            self._policy.after_last_exit()
        self._ended.append(process)
        file = line = None
        if outcome == "crashed":
            process.finish_log()
            message += last_words(process.log, str(process.log.relative_to(self._folder)))
            if own := own_line(process.log):
                file, line, code = own
                message += f"; raised at {os.path.basename(file)}:{line}: {code}"
            message += self._policy.hint_after_crash(process.log)
        times: dict[str, Any] = {"started": started, "ended": time.monotonic()}
        self._launches.append(
            Launch(cell=cell, outcome=outcome, message=message, file=file, line=line, **times)
        )
