"""Runs one command, and kills all that it started when it ends or the harness does.

The warden's standard input is a pipe from the harness. It closes however the harness ends, SIGKILL
included, so clean-up never depends on the harness running a handler.
"""

import contextlib
import json
import os
import resource
import select
import signal
import sys

import psutil

from unscathed.execution import lifetime

SETTING_VARIABLE = "UNSCATHED_SETTING"
"""The folder and the variables that are the command's alone, such as its PYTHONPATH."""
_CANNOT_RUN = 127


def _start(command: list[str]) -> int:
    warden = os.getpid()
    if pid := os.fork():
        return pid
    try:
        lifetime.die_with(warden)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # Python ignores these, and the job would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        setting = json.loads(os.environ.pop(SETTING_VARIABLE, "{}"))
        os.environ.update(setting.get("env", {}))
        if folder := setting.get("folder"):
            os.chdir(folder)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_RUN)


def _kill_descendants() -> None:
    # Again and again, because a process may fork between the listing and the kill.
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()
        lifetime.reap()


def _end_like(code: int) -> None:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


def main(command: list[str]) -> None:
    lifetime.adopt_orphans()
    exits = lifetime.child_exits()
    # A signal meant for the job's whole process group must not spare the job its clean-up.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        job = _start(command)
        code = None
        while code is None:
            if sys.stdin in select.select([sys.stdin, exits], [], [])[0]:
                code = -signal.SIGKILL
            else:
                os.read(exits, 4096)
                code = lifetime.reap().get(job)
    finally:
        _kill_descendants()
    _end_like(code)


if __name__ == "__main__":
    main(sys.argv[1:])
