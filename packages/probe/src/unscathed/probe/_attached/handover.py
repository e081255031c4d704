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

from unscathed.core.marks import faults_fired
from unscathed.core.probe_variables import CELL_VARIABLE, CONFIG_VARIABLE

FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_LAUNCHERS = ("/torchrun", "torch.distributed.run")
# These are fixed when an interpreter starts.
_STARTUP_VARIABLES = ("PYTHONPATH", "PYTHONHASHSEED", "PYTHONOPTIMIZE", "LD_PRELOAD")


def identity() -> list[str | None]:
    return [sys.executable, *map(os.environ.get, _STARTUP_VARIABLES)]


def _choose_preloader() -> str | None:
    """Each has its own hash seed, so a restart gets another than the start before it did."""
    if not (path := os.environ.get(CONFIG_VARIABLE)):
        return None
    with open(path) as file:
        config = json.load(file)
    addresses: list[str] = config["preloaders"]
    restarts, rank = faults_fired(config["shared"]), os.environ.get("RANK", "")
    # One new interpreter in a restart is enough, and it is the first rank's.
    is_launcher = any(word.endswith(_LAUNCHERS) for word in sys.orig_argv[1:3])
    is_cold = restarts and config["cold_restarts"] and rank in ("", "0") and not is_launcher
    if not addresses or is_cold:
        return None
    turn = restarts + int(os.environ.get(CELL_VARIABLE, 0)) + (int(rank) if rank.isdecimal() else 0)
    return addresses[turn % len(addresses)]


def hand_over() -> None:
    """Returns only if the program must run here after all."""
    if not (address := _choose_preloader()):
        return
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
