"""Runs one command, and kills all that it started when it ends or the harness does.

The reaper's standard input is a pipe from the harness, which first says what to run. It closes
however the harness ends, SIGKILL included, so clean-up never depends on the harness running a
handler. In `check`, the reaper also guards the job's files.
"""

import contextlib
import json
import os
import resource
import select
import signal
import socket
import struct
import sys
from typing import Any

import psutil

from unscathed.core.probe_variables import CELL_VARIABLE
from unscathed.execution import _lifetime
from unscathed.execution.guarding import calls, seccomp
from unscathed.execution.guarding.guard import Guard
from unscathed.execution.guarding.settings import Filter

_CANNOT_RUN = 127
_RECONSIDER_MS = 5


def _read_setting() -> dict[str, Any] | None:
    """The command, its folder and its variables. None if the harness has no use for this reaper."""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as pipe:
        size = pipe.readline()
        left, data = int(size) if size.endswith(b"\n") else 0, b""
        while left and (piece := pipe.read(left)):
            left, data = left - len(piece), data + piece
    return json.loads(data) if data and not left else None


def _start(setting: dict[str, Any]) -> tuple[int, seccomp.Listener | None]:
    command = setting["command"]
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
        os.chdir(setting["folder"])
        if scratch := setting.get("scratch"):
            _submit_to_the_guard(theirs, Filter.load(scratch))
        os.execvpe(command[0], command, setting["env"])
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_RUN)


def _submit_to_the_guard(reaper: socket.socket, wanted: Filter) -> None:
    try:
        listener = struct.pack("i", seccomp.install(calls.rules(**wanted._asdict())))
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, listener
        reaper.sendmsg([b"\0"], [rights], calls.UNWATCHED_MESSAGE)
    except OSError as error:
        reason = (
            "none of its writes could be seen or undone. That takes seccomp's user notification, "
            f"which this machine refuses ({error.strerror}). It needs Linux 5.5, outside sandboxes "
            "such as gVisor"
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
    # A restart waits for this, and an interpreter is slow to take itself apart.
    os._exit(code)


def main() -> None:
    _lifetime.adopt_orphans()
    exits = _lifetime.child_exits()
    # A signal meant for the job's whole process group must not spare the job its clean-up.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    if not (setting := _read_setting()):
        return
    if is_on_a_node := setting.get("is_on_a_node"):
        # A scheduler sends it to every process, and the job is to have its grace time.
        signal.signal(signal.SIGTERM, lambda *_: None)
    cell = int(setting["env"].get(CELL_VARIABLE, 0))
    guard = Guard(setting["scratch"], cell) if setting.get("scratch") else None
    try:
        code = _await_end(*_start(setting), guard, exits)
    finally:
        _kill_descendants()
        # On a node, it is only the agent that we know to have died.
        if guard and not is_on_a_node and _harness_has_died():
            guard.clean_up_for_the_harness()
    _end_like(code)


def _await_end(job: int, listener: seccomp.Listener | None, guard: Guard | None, exits: int) -> int:
    events, harness = select.poll(), sys.stdin.fileno()
    for descriptor in (harness, exits, *([listener.descriptor] if listener else [])):
        events.register(descriptor, select.POLLIN)
    while True:
        ready = dict(events.poll(_RECONSIDER_MS if guard and guard.is_holding else None))
        if harness in ready:
            return -signal.SIGKILL
        if exits in ready:
            os.read(exits, 4096)
            if (code := _lifetime.reap().get(job)) is not None:
                return code
        if guard and listener:
            if ready.get(listener.descriptor, 0) & select.POLLIN:
                guard.serve(listener)
            guard.reconsider(listener)


def _harness_has_died() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0]) and not os.read(sys.stdin.fileno(), 1)


if __name__ == "__main__":
    main()
