"""A command under a reaper, seen from the harness."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from unscathed.core.secrets import Secrets, secrets_in_command, secrets_in_environment
from unscathed.execution.logs import Log


def module_command(module: str) -> list[str]:
    """Run `module` with this Python, where a user's random.py cannot shadow the real one."""
    if sys.version_info >= (3, 11):
        return [sys.executable, "-P", "-m", module]
    run = f"import runpy; runpy.run_module({module!r}, run_name='__main__', alter_sys=True)"
    return [sys.executable, "-c", f"import sys; sys.path[:1] = filter(None, sys.path[:1]); {run}"]


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"was killed by signal {-code}"


def _start_reaper(output: IO[bytes] | None) -> subprocess.Popen[bytes]:
    # Its own session, so that Ctrl-C or a kill of the harness's group spares the reaper.
    return subprocess.Popen(
        module_command("unscathed.execution._reaper"),
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


class IdleReaper:
    """One that has no command yet. Started ahead, it is ready by the time that it gets one."""

    def __init__(self) -> None:
        self.output, writable = os.pipe()
        with open(writable, "wb") as output:
            self.process = _start_reaper(output)

    def dismiss(self) -> None:
        self.process.communicate()
        os.close(self.output)


class ManagedProcess:
    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], output: IO[bytes] | None
    ) -> None:
        self._assign(_start_reaper(output), command, env, folder=os.curdir)

    def _assign(
        self,
        reaper: subprocess.Popen[bytes],
        command: Sequence[str],
        env: Mapping[str, str],
        **more: object,
    ) -> None:
        self._reaper = reaper
        setting = json.dumps({"command": list(command), "env": {**os.environ, **env}, **more})
        assert reaper.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            reaper.stdin.write(f"{len(setting)}\n{setting}".encode())
            reaper.stdin.flush()

    def wait(self, seconds: float) -> int | None:
        """The command's exit code, or None if it is still running after `seconds`."""
        try:
            return self._reaper.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    def stop(self) -> None:
        """Return once the command and all that it started are gone."""
        assert self._reaper.stdin is not None
        if self._reaper.stdin.closed:
            return
        # A word before the end tells the reaper that the harness lives.
        with contextlib.suppress(BrokenPipeError), self._reaper.stdin:
            self._reaper.stdin.write(b"stop")
        if self._reaper.wait() == -signal.SIGKILL:
            # It may be the reaper itself that was killed, before it could clean up.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._reaper.pid, signal.SIGKILL)

    def kill_grandchildren(self) -> None:
        """Return once all that the command has started is dead. The command itself runs on."""
        while victims := self._grandchildren():
            for victim in victims:
                with contextlib.suppress(psutil.Error):
                    victim.kill()
            psutil.wait_procs(victims, timeout=1)

    def _grandchildren(self) -> list[psutil.Process]:
        try:
            children = psutil.Process(self._reaper.pid).children()
            return [process for child in children for process in child.children(recursive=True)]
        except psutil.Error:
            return []


class LoggedProcess(ManagedProcess):
    """Its output goes to a `Log`.

    `scratch` is that of the check whose guard is to see its files. `awaited` is a text that it is
    expected to print.
    """

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        folder: str,
        log: Path,
        *,
        secrets: Secrets | None = None,
        scratch: Path | None = None,
        awaited: str = "",
        reaper: IdleReaper | None = None,
        is_on_a_node: bool = False,
    ) -> None:
        secrets = secrets or Secrets(
            [*secrets_in_command(command, folder), *secrets_in_environment(os.environ)]
        )
        self.log, self.has_printed_awaited = log, not awaited
        reaper = reaper or IdleReaper()
        guarding = {"scratch": str(scratch or ""), "is_on_a_node": is_on_a_node}
        self._assign(reaper.process, command, env, folder=folder, **guarding)
        copied = reaper.output, Log(log, secrets), awaited.encode()
        self._copier = threading.Thread(target=self._copy, args=copied, daemon=True)
        self._copier.start()

    def finish_log(self) -> None:
        """Call after `stop`. It waits for any process that a preloader forked for the command."""
        self._copier.join(timeout=10)

    def _copy(self, readable: int, log: Log, awaited: bytes) -> None:
        recent = b""
        with contextlib.closing(log), open(readable, "rb", buffering=0) as pipe:
            while data := pipe.read(1 << 16):
                log.write(data)
                if not self.has_printed_awaited:
                    recent = recent[-len(awaited) :] + data
                    self.has_printed_awaited = awaited in recent
