"""The probe in one process of an unmodified job."""

import resource
import time
from collections.abc import Callable
from typing import Any

from unscathed.core.marks import RANK_EXITED, mark
from unscathed.core.probe_config import ProbeConfig, given_config
from unscathed.core.probe_variables import this_node
from unscathed.probe._attached.process_log import ProcessLog
from unscathed.probe._attached.striker import Striker


class AttachedProcess(ProcessLog):
    """Its log, and the fault that waits for it."""

    def __init__(self, config: ProbeConfig, parent: int, trainer: ProcessLog | None = None) -> None:
        super().__init__(config, trainer)
        self.tracked: dict[str, object] = {}
        self.logged: list[tuple[str, str]] = []
        self.final_state: Callable[[], dict[str, Any]] | None = None
        self.before_end: Callable[[], None] = self.end
        """All that is done at its exit, for when it is ended from outside."""
        self._began = time.monotonic(), time.process_time()
        self.striker = Striker(self)
        facts = {"cell": self.cell, "generation": self.generation, "node": this_node()}
        self.record("process", format=1, pid=self.pid, **facts)
        self.tell("begin", self.name, self.cell, self.generation, self.program, parent)

    def step_starts(self) -> None:
        self.tell("step")
        self.striker.step_starts()

    def update_made(self) -> None:
        self.updates += 1
        self.tell("update")
        self.striker.update_made()

    def point(self, name: str) -> None:
        self.record("point", name=name)
        self.striker.reach(name, named=True)

    def end(self) -> None:
        with self.observing():
            self.tell("exit")
            if self.updates:
                mark(self.config.shared, RANK_EXITED.format(self.generation))
            final_state, self.final_state = self.final_state, None
            self.record("exit", **self._usage(), **(final_state() if final_state else {}))

    def _usage(self) -> dict[str, float]:
        """How many cores it has kept busy, and its largest size in bytes."""
        wall_s, cpu_s = time.monotonic() - self._began[0], time.process_time() - self._began[1]
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        return {"cores": cpu_s / wall_s, "memory": memory}


current: AttachedProcess | None = None


def begin(parent: int) -> bool:
    """Whether this process belongs to a job that is being checked."""
    global current
    if config := given_config():
        current = AttachedProcess(config, parent)
    return current is not None


def fork() -> None:
    """A child of a process that trains only helps it. Any other child may be a rank itself."""
    global current
    if parent := current:
        trainer = parent if parent.updates else parent.trainer
        current = AttachedProcess(parent.config, parent.pid, trainer)
        current.tracked = parent.tracked
