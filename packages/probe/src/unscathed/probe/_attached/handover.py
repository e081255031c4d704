"""Letting the preloader run this process's program, while this process stands in for it.

Whoever started this process sees its signals arrive and its exit code come back. Little is imported
here, since that time is paid at every start.
"""

import contextlib
import json
import os
import signal
import socket
import sys

FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# These are fixed when an interpreter starts.
_STARTUP_VARIABLES = ("PYTHONPATH", "PYTHONHASHSEED", "PYTHONOPTIMIZE", "LD_PRELOAD")


def identity() -> list[str | None]:
    return [sys.executable, *map(os.environ.get, _STARTUP_VARIABLES)]


def hand_over(address: str) -> None:
    """Returns only if the program must run here after all."""
    arguments = sys.orig_argv[1:]
    arguments = arguments[1:] if arguments[:1] == ["-u"] else arguments
    is_plain = arguments[1:] if arguments[:1] == ["-m"] else os.path.isfile("".join(arguments[:1]))
    # The listing itself has the fourth descriptor.
    if not is_plain or len(os.listdir("/proc/self/fd")) != 4:
        return
    request = {"identity": identity(), "argv": arguments, "orig_argv": sys.orig_argv}
    request |= {"cwd": [os.getcwd()], "env": list(map("=".join, os.environ.items()))}
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:
        try:
            link.connect(address)
            socket.send_fds(link, [b"\0"], [0, 1, 2])
            link.sendall(json.dumps(request).encode() + b"\n")
            pid = int(replies.readline())
        except (OSError, ValueError):
            return

        def forward(number: int, frame: object) -> None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

        for number in FORWARDED:
            signal.signal(number, forward)
        _end_like(int(replies.readline() or -signal.SIGKILL))


def _end_like(code: int) -> None:
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)
