"""Imports the job's libraries once, in the job's Python, and forks a process for each start.

A small job spends seconds importing and hundredths of one training.
"""

import atexit
import contextlib
import ctypes
import fcntl
import gc
import glob
import importlib
import importlib.machinery
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
import types
from typing import Any

from unscathed.core.namespaces import enter
from unscathed.core.probe_variables import EMULATION_VARIABLE, NODE_VARIABLE
from unscathed.probe._attached import handover, hooks

_PR_SET_CHILD_SUBREAPER = 36


def main(address: str, modules_file: str) -> None:
    before = dict(os.environ)
    del sys.path[0]
    with open(modules_file) as file:
        imports = json.load(file)
    names, borrowed = imports["modules"], [p for p in imports["path"] if p not in sys.path]
    sys.path += borrowed
    atexit.register(_abandon, names)
    for name in names:
        # Some modules exist only once something else has made them.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    sys.path[:] = [entry for entry in sys.path if entry not in borrowed]
    if hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc._exit, None)
    has_a_gpu = sys.modules["torch"].cuda.is_initialized() and not os.getenv(EMULATION_VARIABLE)
    if threading.active_count() > 1 or has_a_gpu:
        sys.exit("An import started a thread or CUDA, so this process cannot be forked.")
    set_by_imports = {key: value for key, value in os.environ.items() if key not in before}
    # Otherwise each child would copy and then free all that was imported.
    gc.freeze()
    request = _serve(address)
    os.environ.clear()
    os.environ.update({**set_by_imports, **dict(pair.split("=", 1) for pair in request["env"])})
    os.environ[handover.PRELOADER_VARIABLE] = address
    if NODE_VARIABLE in os.environ:
        enter(f"/proc/{request['stand_in']}", "user", "net", "uts", "mnt")
    os.chdir(*request["cwd"])
    sys.orig_argv = request["orig_argv"]
    _forget_seeds()
    hooks.begin(request["parent"])
    _run(request["argv"])


def _abandon(names: list[str]) -> None:
    """Taking the libraries apart at exit, in Python and in C++, takes longer than a small job."""
    modules = [sys.modules.pop(name, None) for name in names]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(modules))


def _serve(address: str) -> dict[str, Any]:
    """Returns in each child, with what it is to run."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    exits, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"{address}~")
    listener.listen(256)
    os.rename(f"{address}~", address)
    links: dict[socket.socket, int] = {}
    while True:
        for ready in select.select([listener, exits, *links], [], [])[0]:
            if ready is exits:
                exits.recv(4096)
                _report_exits(links)
            elif ready in links:
                # Its stand-in has been killed.
                _kill(links.pop(ready))
                ready.close()
            elif ready is listener and (request := _accept(listener.accept()[0], links)):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for link in (listener, exits, wakeup, *links):
                    link.close()
                _take_descriptors(request["descriptors"])
                return request


def _accept(link: socket.socket, links: dict[socket.socket, int]) -> dict[str, Any] | None:
    received: list[int] = []
    try:
        received = socket.recv_fds(link, 1, handover.MOST_DESCRIPTORS)[1]
        with link.makefile("rb") as lines:
            request: dict[str, Any] = json.loads(lines.readline())
        if request["identity"] == handover.identity():
            if pid := os.fork():
                links[link] = pid
                link.sendall(b"%d\n" % pid)
                return None
            os.setsid()
            # Above all the numbers that they are to have, so that none takes another's place.
            floor = max(request["descriptors"]) + 1
            copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, floor) for descriptor in received]
            return request | {"descriptors": dict(zip(request["descriptors"], copies, strict=True))}
    except (OSError, ValueError):
        pass
    finally:
        for descriptor in received:
            os.close(descriptor)
        if link not in links:
            link.close()
    return None


def _take_descriptors(copies: dict[int, int]) -> None:
    for number, copy in copies.items():
        os.dup2(copy, number)
        os.close(copy)


def _report_exits(links: dict[socket.socket, int]) -> None:
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            for link in [link for link, pid in links.items() if pid == ended[0]]:
                del links[link]
                with link, contextlib.suppress(OSError):
                    link.sendall(b"%d\n" % os.waitstatus_to_exitcode(ended[1]))


def _kill(pid: int) -> None:
    """With its descendants, since a launcher gives each rank a process group of its own."""
    family = [pid]
    for parent in family:
        for children in glob.glob(f"/proc/{parent}/task/*/children"):
            with contextlib.suppress(OSError), open(children) as file:
                family += map(int, file.read().split())
    for kill, victim in [(os.killpg, pid), *((os.kill, member) for member in family)]:
        with contextlib.suppress(ProcessLookupError):
            kill(victim, signal.SIGKILL)


def _forget_seeds() -> None:
    """A job that forgets to seed must still differ from itself. Python reseeds its own."""
    torch = sys.modules["torch"]
    for generator in (torch.default_generator, *torch.cuda.default_generators):
        generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def _run(argv: list[str]) -> None:
    """As the interpreter itself would."""
    sys.modules["__main__"] = program = types.ModuleType("__main__")
    if argv[0] == "-c":
        sys.argv = ["-c", *argv[2:]]
        sys.path.insert(0, "")
        exec(argv[1], vars(program))
        return
    if argv[0] == "-m":
        sys.argv = ["-m", *argv[2:]]
        sys.path.insert(0, os.getcwd())
        runpy._run_module_as_main(argv[1])  # type: ignore[attr-defined]
        return
    sys.argv, path = argv, os.path.abspath(argv[0])
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(program).update(__file__=path, __loader__=loader, __cached__=None)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(program))
