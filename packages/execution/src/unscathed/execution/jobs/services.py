"""What a job needs running beside it, such as torchft's lighthouse."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from unscathed.core.errors import UsageError
from unscathed.core.record.search import Job, Service
from unscathed.execution.jobs.placeholders import Placeholders
from unscathed.execution.jobs.runner import RunningCommand
from unscathed.execution.process import LoggedProcess, describe_exit

_READY_LIMIT_S = 120


class RunningService(RunningCommand, Protocol):
    @property
    def is_ready(self) -> bool: ...


class LocalService(LoggedProcess):
    port: int | None = None

    @property
    def is_ready(self) -> bool:
        with socket.socket() as knock:
            knock.settimeout(1)
            is_listening = self.port is None or knock.connect_ex(("127.0.0.1", self.port)) == 0
        return self.has_printed_awaited and is_listening


Starter = Callable[[Service, Sequence[str], Mapping[str, str], Path], RunningService]


@contextlib.contextmanager
def running_services(
    job: Job, placeholders: Placeholders, logs: Path, start: Starter
) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for number, service in enumerate(job.services, 1):
            log, env = logs / f"service-{number}.log", placeholders.in_env(job.env)
            command = placeholders.in_command(service.command)
            process = start(service, command, {"PYTHONUNBUFFERED": "1", **env}, log)
            stack.callback(process.finish_log)
            stack.callback(process.stop)
            deadline = time.monotonic() + _READY_LIMIT_S
            while not process.is_ready:
                if (code := process.wait(0.05)) is not None:
                    problem = f"{describe_exit(code)} before it was ready"
                elif time.monotonic() > deadline:
                    problem = f"was not ready within {_READY_LIMIT_S} s"
                else:
                    continue
                raise UsageError(f"The service {command[0]} {problem}. Its output is in {log}.")
        yield
