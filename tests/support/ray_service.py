"""A real Ray of two nodes for the tests, in a private network.

python ray_service.py start FOLDER    returns once it is ready, and prints its address
python ray_service.py stop FOLDER     returns once it is gone

`pytest --backend ray --address ADDRESS` finds that network, and joins it. The nodes see none of the
tests' temporary files, shared memory or cached models, so that nothing can come to rely on those.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import two_machines
from support.isolation import ISOLATED, is_isolated, mount
from unscathed.execution.backends.on_ray.own_cluster import OwnCluster, private_env
from unscathed.execution.process import ManagedProcess

_THIS = [sys.executable, __file__]
_MODELS = Path.home() / ".cache/unscathed"


@contextlib.contextmanager
def running(*, on_two_machines=False):
    """Yields the address. It ends with this process, however that ends."""
    assert is_isolated()
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as scratch:
        readable, writable = os.pipe()
        with open(writable, "wb") as output:
            command = ["unshare", "--mount", *_THIS, "nodes", scratch, str(_MODELS)]
            env = private_env(Path(scratch))
            if on_two_machines:
                command = [sys.executable, two_machines.__file__]
                del env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
            nodes = ManagedProcess(command, env, output)
        with open(readable) as lines:
            try:
                said = []
                while not (line := lines.readline()).startswith("ready at "):
                    assert line, f"Ray did not start:\n{''.join(said)}"
                    said.append(line)
                yield line.split()[-1]
            finally:
                nodes.stop()


def find(address):
    """The process id of the service with that address, if it is one of these."""
    for process in psutil.process_iter(["cmdline"]):
        if (command := process.info["cmdline"] or [])[1:3] == [__file__, "serve"]:
            with contextlib.suppress(OSError):
                if Path(command[3], "address").read_text() == address:
                    return process.pid
    return None


def nodes(scratch, models):
    kept = os.open(scratch, os.O_RDONLY)
    for folder in {"/tmp", "/dev/shm", tempfile.gettempdir(), models}:
        holds_code = any(Path(path).is_relative_to(folder) for path in (__file__, sys.prefix))
        if os.path.isdir(folder) and not holds_code:
            mount("tmpfs", folder, b"tmpfs")
    os.makedirs(tempfile.gettempdir(), exist_ok=True)
    os.makedirs(scratch, exist_ok=True)
    mount(f"/proc/self/fd/{kept}", scratch)
    print("ready at", OwnCluster(asks_for_token=False).address, flush=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    signal.pause()


def serve(folder):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with running() as address:
        Path(folder, "address").write_text(address)
        print(address, flush=True)
        try:
            signal.pause()
        finally:
            Path(folder, "address").unlink()


def start(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    with Path(folder, "log").open("a") as log:
        service = subprocess.Popen(
            [*ISOLATED, *_THIS, "serve", os.path.abspath(folder)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    if not (address := service.stdout.readline().decode().strip()):
        sys.exit(f"Ray did not start. See {log.name}.")
    print(address)


def stop(folder):
    if (address := Path(folder, "address")).exists() and (pid := find(address.read_text())):
        ended = os.pidfd_open(pid)
        os.kill(pid, signal.SIGTERM)
        select.select([ended], [], [])


if __name__ == "__main__":
    {"start": start, "stop": stop, "serve": serve, "nodes": nodes}[sys.argv[1]](*sys.argv[2:])
