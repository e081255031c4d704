"""What a job needs running beside it, such as torchft's lighthouse."""

import contextlib
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.core.record.search import Job, Service
from unscathed.core.secrets import Secrets
from unscathed.execution.jobs.placeholders import Placeholders
from unscathed.execution.process import LoggedProcess, describe_exit

_READY_LIMIT_S = 120


@contextlib.contextmanager
def running_services(
    job: Job, placeholders: Placeholders, logs: Path, secrets: Secrets, scratch: Path
) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for number, service in enumerate(job.services, 1):
            log, env = logs / f"service-{number}.log", placeholders.in_env(job.env)
            command = placeholders.in_command(service.command)
            process = LoggedProcess(
                command,
                {"PYTHONUNBUFFERED": "1", **env},
                job.folder,
                log,
                secrets=secrets,
                scratch=scratch,
                awaited=service.ready_output or "",
            )
            stack.callback(process.finish_log)
            stack.callback(process.stop)
            deadline = time.monotonic() + _READY_LIMIT_S
            while not (process.has_printed_awaited and _is_listening(service, placeholders)):
                if (code := process.wait(0.05)) is not None:
                    problem = f"{describe_exit(code)} before it was ready"
                elif time.monotonic() > deadline:
                    problem = f"was not ready within {_READY_LIMIT_S} s"
                else:
                    continue
                raise UsageError(f"The service {command[0]} {problem}. Its output is in {log}.")
        yield


def _is_listening(service: Service, placeholders: Placeholders) -> bool:
    if service.ready_port is None:
        return True
    with socket.socket() as knock:
        knock.settimeout(1)
        return knock.connect_ex(("127.0.0.1", placeholders.port(service.ready_port))) == 0
