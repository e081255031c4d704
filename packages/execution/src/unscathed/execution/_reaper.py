"""Runs one command, and kills all that it started when it ends or the harness does.

The reaper's standard input is a pipe from the harness. It closes however the harness ends, SIGKILL
included, so clean-up never depends on the harness running a handler. In `check`, the reaper also
guards the job's files.
"""

import contextlib
import json
import os
import resource
import select
import signal
import socket
import sys
from typing import Any

import psutil

from unscathed.execution import _lifetime
from unscathed.execution.guarding import calls, seccomp
from unscathed.execution.guarding.guard import Guard

SETTING_VARIABLE = "UNSCATHED_SETTING"
"""The folder and the variables that are the command's alone, such as its PYTHONPATH."""
_CANNOT_RUN = 127


def _start(command: list[str], setting: dict[str, Any]) -> tuple[int, seccomp.Listener | None]:
    reaper, (ours, theirs) = os.getpid(), socket.socketpair()
    if pid := os.fork():
        theirs.close()
        with ours:
            descriptors = socket.recv_fds(ours, 1, 1)[1]
        return pid, seccomp.Listener(descriptors[0]) if descriptors else None
    try:
        _lifetime.die_with(reaper)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # Python ignores these, and the job would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.environ.update(setting.get("env", {}))
        if folder := setting.get("folder"):
            os.chdir(folder)
        if setting.get("scratch"):
            _submit_to_the_guard(theirs)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_RUN)


def _submit_to_the_guard(reaper: socket.socket) -> None:
    try:
        socket.send_fds(reaper, [b"\0"], [seccomp.install(calls.RULES)])
    except OSError as error:
        reason = (
            "faults are kept inside {out} with seccomp's user notification, which this machine "
            f"refuses ({error.strerror}). It needs Linux 5.5, outside sandboxes such as gVisor"
        )
        raise OSError(error.errno, reason) from None


def _kill_descendants() -> None:
    # Again and again, because a process may fork between the listing and the kill.
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()
        _lifetime.reap()


def _end_like(code: int) -> None:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


def main(command: list[str]) -> None:
    _lifetime.adopt_orphans()
    exits = _lifetime.child_exits()
    # A signal meant for the job's whole process group must not spare the job its clean-up.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    setting = json.loads(os.environ.pop(SETTING_VARIABLE, "{}"))
    guard = Guard(setting["scratch"]) if setting.get("scratch") else None
    try:
        code = _await_end(*_start(command, setting), guard, exits)
    finally:
        _kill_descendants()
        if guard and _harness_has_died():
            guard.clean_up_for_the_harness()
    _end_like(code)


def _await_end(job: int, listener: seccomp.Listener | None, guard: Guard | None, exits: int) -> int:
    events, harness = select.poll(), sys.stdin.fileno()
    for descriptor in (harness, exits, *([listener.descriptor] if listener else [])):
        events.register(descriptor, select.POLLIN)
    while harness not in (ready := dict(events.poll())):
        if exits in ready:
            os.read(exits, 4096)
            if (code := _lifetime.reap().get(job)) is not None:
                return code
        if guard and listener and ready.get(listener.descriptor, 0) & select.POLLIN:
            guard.serve(listener)
    return -signal.SIGKILL


def _harness_has_died() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0]) and not os.read(sys.stdin.fileno(), 1)


if __name__ == "__main__":
    main(sys.argv[1:])
