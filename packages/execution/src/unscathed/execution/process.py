"""A command under a warden, seen from the harness."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import IO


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


class WardedProcess:
    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], output: IO[bytes] | None
    ) -> None:
        # Its own session, so that Ctrl-C or a kill of the harness's group spares the warden.
        self._warden = subprocess.Popen(
            [*module_command("unscathed.execution.warden"), *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, **env},
            start_new_session=True,
        )

    def wait(self, seconds: float) -> int | None:
        """The command's exit code, or None if it is still running after `seconds`."""
        try:
            return self._warden.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    def stop(self) -> None:
        """Return once the command and all that it started are gone."""
        assert self._warden.stdin is not None
        if self._warden.stdin.closed:
            return
        self._warden.stdin.close()
        if self._warden.wait() == -signal.SIGKILL:
            # It may be the warden itself that was killed, before it could clean up.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._warden.pid, signal.SIGKILL)
