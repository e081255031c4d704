"""Getting the probe into the job's processes, whichever Python they run."""

import contextlib
import importlib
import json
import math
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from unscathed.core.probe_variables import CELL_VARIABLE, CONFIG_VARIABLE, NODE_VARIABLE
from unscathed.core.secrets import Secrets
from unscathed.execution.backends import BackendChoice
from unscathed.execution.guarding import Filter
from unscathed.execution.jobs import serving_bucket
from unscathed.execution.nodes import Fleet, open_fleet
from unscathed.execution.process import IdleReaper, LoggedProcess

_PACKAGES = ("core", "faults", "probe", "profiler")
# A forked process keeps its parent's hash seed, so each start comes from another than the last.
_PRELOADERS = 2
_PRELOAD = "import sys; from unscathed.probe._attached.preloader import main; main(*sys.argv[1:])"
_OF_ONE_PROCESS = (
    *(
        CONFIG_VARIABLE,
        CELL_VARIABLE,
        NODE_VARIABLE,
        "RANK",
        "LOCAL_RANK",
        "GROUP_RANK",
        "ROLE_RANK",
    ),
    *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_"),
)


class _Imports(NamedTuple):
    """What a preloader is to import, and as which job."""

    python: str
    modules: Path
    env: dict[str, str]
    folder: str
    secrets: Secrets
    # The first part of PYTHONPATH in `env`.
    boot: Path


class ProbeInstaller:
    def __init__(self, scratch: Path, wanted: Filter) -> None:
        self.scratch = scratch = scratch.resolve()
        wanted.store(str(scratch))
        self._wanted = wanted
        self._imports: _Imports | None = None
        self.s3_variables: dict[str, str] = {}
        """Those that lead to the check's S3 server, if it has one."""
        self.fleet: Fleet | None = None
        """The job's nodes, if it has any."""
        self._boot = scratch / "boot"
        self._reaper = IdleReaper()
        # By address.
        self._preloaders: dict[Path, LoggedProcess] = {}
        for name in _PACKAGES:
            links = self._boot / "unscathed" / name
            links.mkdir(parents=True)
            # An editable install keeps the sources and the built library in different folders.
            for folder in importlib.import_module(f"unscathed.{name}").__path__:
                for path in Path(folder).iterdir():
                    with contextlib.suppress(FileExistsError):
                        (links / path.name).symlink_to(path)
        shutil.copy(
            self._boot / "unscathed/probe/_attached/boot.py", self._boot / "sitecustomize.py"
        )

    @property
    def is_preloading(self) -> bool:
        return bool(self._preloaders)

    def preloaders(self, turn: int) -> list[str]:
        """Their addresses, beginning with another in each turn."""
        self._await_preloaders(math.inf)
        addresses = list(map(str, self._preloaders))
        first = turn % len(addresses) if addresses else 0
        return addresses[first:] + addresses[:first]

    def env(self, config_file: Path, jobs_own: Mapping[str, str]) -> dict[str, str]:
        own_path = jobs_own.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(self._boot), own_path]))}
        return {**env, **self.s3_variables, CONFIG_VARIABLE: str(config_file)}

    def learn_imports(self, shared: Path, folder: str, secrets: Secrets) -> None:
        """Those of the run that used `shared`."""
        for path in sorted(shared.glob("imports-*"))[:1]:
            found, modules = json.loads(path.read_text()), self.scratch / "modules.json"
            modules.write_text(json.dumps(found["imports"]))
            env = {k: v for k, v in found["env"].items() if os.environ.get(k) != v}
            env = {k: v for k, v in env.items() if not k.startswith(_OF_ONE_PROCESS)}
            self._imports = _Imports(found["python"], modules, env, folder, secrets, self._boot)

    def preload(self, log: Path, deadline: float) -> None:
        """If that fails, each start stays cold."""
        self.start_preloaders(log, _PRELOADERS)
        self._await_preloaders(deadline)

    def start_preloaders(self, log: Path, count: int) -> None:
        if not (imports := self._imports):
            return
        path = imports.env.get("PYTHONPATH", "").replace(str(imports.boot), str(self._boot))
        env, secrets = imports.env | {"PYTHONPATH": path}, imports.secrets
        for address in (self.scratch / f"preloader-{number}" for number in range(count)):
            command = [imports.python, "-c", _PRELOAD, str(address), str(imports.modules)]
            self._preloaders[address] = LoggedProcess(
                command, env, imports.folder, log, secrets=secrets, scratch=self.scratch
            )

    @contextlib.contextmanager
    def sibling(self) -> Iterator["ProbeInstaller"]:
        """One for runs that go on beside this one's."""
        with installed_probe(self._wanted) as sibling:
            sibling._imports = self._imports
            yield sibling

    def _await_preloaders(self, deadline: float) -> None:
        for address, preloader in list(self._preloaders.items()):
            while self._preloaders and not address.exists():
                if preloader.wait(0.02) is not None or time.monotonic() > deadline:
                    self.stop_preloading()

    @contextlib.contextmanager
    def on_nodes(self, backend: BackendChoice, count: int, needed: list[str]) -> Iterator[None]:
        """`needed` are the job's paths, which every node must have."""
        probe = str((self._boot / "unscathed/probe/_attached").resolve())
        # Its reaper cleans up if we die, which one on a node cannot tell.
        idle, log = (
            [sys.executable, "-c", "import signal; signal.pause()"],
            self.scratch / "idle.log",
        )
        custodian = LoggedProcess(idle, {}, os.curdir, log, scratch=self.scratch)
        try:
            with open_fleet(backend, count, self.scratch, [*needed, probe]) as self.fleet:
                yield
        finally:
            self.fleet = None
            custodian.stop()

    def take_reaper(self) -> IdleReaper:
        reaper, self._reaper = self._reaper, IdleReaper()
        return reaper

    def close(self) -> None:
        self.stop_preloading()
        self._reaper.dismiss()

    def sweep(self) -> None:
        for preloader in self._preloaders.values():
            preloader.kill_grandchildren()

    def stop_preloading(self) -> None:
        while self._preloaders:
            self._preloaders.popitem()[1].stop()


@contextlib.contextmanager
def installed_probe(wanted: Filter, shared: Path | None = None) -> Iterator[ProbeInstaller]:
    """`shared` is a folder that other machines see too, if the job is to run on any."""
    # A socket's path is short, which $TMPDIR need not be.
    with tempfile.TemporaryDirectory(prefix="unscathed-", dir=shared or "/tmp") as scratch:
        installer = ProbeInstaller(Path(scratch), wanted)
        with contextlib.ExitStack() as stack:
            stack.callback(installer.close)
            if wanted.sees_requests:
                installer.s3_variables = stack.enter_context(serving_bucket(installer.scratch))
            yield installer
