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
from unscathed.core.probe_variables import CELL_VARIABLE, CONFIG_VARIABLE, EMULATION_VARIABLE

FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
PRELOADER_VARIABLE = "UNSCATHED_PRELOADER"
"""The address of the one that this process's parent was forked from."""
MOST_DESCRIPTORS = 64
_LAUNCHERS = ("/torchrun", "torch.distributed.run")
# These are fixed when an interpreter starts.
_STARTUP_VARIABLES = (
    "PYTHONPATH",
    "PYTHONHASHSEED",
    "PYTHONOPTIMIZE",
    "LD_PRELOAD",
    EMULATION_VARIABLE,
)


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
    arguments = sys.orig_argv[1:]
    if arguments[-1:] == ["--multiprocessing-fork"]:
        # Its parent's guard must see it, to count what it writes as its parent's.
        address, arguments = os.environ.get(PRELOADER_VARIABLE), arguments[-3:]
    else:
        address = _choose_preloader() if _is_plain(arguments := _without_u(arguments)) else None
    # The listing itself has one, which is closed by now.
    descriptors = [
        int(n) for n in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{n}")
    ]
    if not address or len(descriptors) > (MOST_DESCRIPTORS if arguments[0] == "-c" else 3):
        os.environ.pop(PRELOADER_VARIABLE, None)
        return
    request: dict[str, object] = {
        "identity": identity(),
        "argv": arguments,
        "orig_argv": sys.orig_argv,
    }
    request |= {"cwd": [os.getcwd()], "env": list(map("=".join, os.environ.items()))}
    request |= {"descriptors": descriptors, "parent": os.getppid(), "stand_in": os.getpid()}
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:
        try:
            link.connect(address)
            socket.send_fds(link, [b"\0"], descriptors)
            link.sendall(json.dumps(request).encode() + b"\n")
            pid = int(replies.readline())
        except (OSError, ValueError):
            return

        # Else the other end of a pipe would never see it closed.
        for descriptor in set(descriptors) - {0, 1, 2}:
            os.close(descriptor)

        def forward(number: int, frame: object) -> None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

        for number in FORWARDED:
            signal.signal(number, forward)
        _end_like(int(replies.readline() or -signal.SIGKILL))


def _without_u(arguments: list[str]) -> list[str]:
    return arguments[1:] if arguments[:1] == ["-u"] else arguments


def _is_plain(arguments: list[str]) -> bool:
    """Whether they run a script or a module, with no option for the interpreter."""
    return (
        bool(arguments[1:]) if arguments[:1] == ["-m"] else os.path.isfile("".join(arguments[:1]))
    )


def _end_like(code: int) -> None:
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)
