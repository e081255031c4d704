"""Getting the probe into the job's processes, whichever Python they run."""

import contextlib
import importlib
import json
import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from unscathed.core.briefing import BRIEFING_VARIABLE, CELL_VARIABLE, PRELOADER_VARIABLE
from unscathed.core.secrets import Secrets
from unscathed.execution.process import LoggedProcess

_PACKAGES = ("core", "faults", "probe", "profiler")
_PRELOAD = "import sys; from unscathed.probe._attached.preloader import main; main(*sys.argv[1:])"
_OF_ONE_PROCESS = (
    *(BRIEFING_VARIABLE, CELL_VARIABLE, "RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK"),
    *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_"),
)


class Guest:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch = scratch.resolve()
        self._boot = scratch / "boot"
        self._address = scratch / "preloader"
        self._preloader: LoggedProcess | None = None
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
        return self._preloader is not None

    def env(self, briefing: Path, jobs_own: Mapping[str, str]) -> dict[str, str]:
        own_path = jobs_own.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(self._boot), own_path]))}
        if self._preloader:
            env[PRELOADER_VARIABLE] = str(self._address)
        return {**env, BRIEFING_VARIABLE: str(briefing)}

    def preload(
        self, shared: Path, folder: str, log: Path, secrets: Secrets, deadline: float
    ) -> None:
        """Import what the run that used `shared` did. If that fails, each start stays cold."""
        lists = [json.loads(path.read_text()) for path in sorted(shared.glob("imports-*"))]
        if not lists:
            return
        modules = self.scratch / "modules.json"
        modules.write_text(json.dumps(lists[0]["modules"]))
        env = {k: v for k, v in lists[0]["env"].items() if os.environ.get(k) != v}
        env = {k: v for k, v in env.items() if not k.startswith(_OF_ONE_PROCESS)}
        command = [lists[0]["python"], "-c", _PRELOAD, str(self._address), str(modules)]
        self._preloader = LoggedProcess(
            command, env, folder, log, secrets=secrets, scratch=self.scratch
        )
        while self._preloader and not self._address.exists():
            if self._preloader.wait(0.02) is not None or time.monotonic() > deadline:
                self.stop_preloading()

    def sweep(self) -> None:
        if self._preloader:
            self._preloader.kill_grandchildren()

    def stop_preloading(self) -> None:
        if self._preloader:
            self._preloader.stop()
            self._preloader = None
