"""The virtual environments in .nox/, and the tasks that make them."""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tasks import inputs
from tasks.cache import Cache, Task
from tasks.inputs import Facts
from tasks.shell import ROOT, Session, TaskError, run
from tasks.suites import CPP, PINS

OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_BUILD_TOOLS = ("cmake", "ninja", "pybind11", "scikit-build-core")
_TEST_TOOLS = ("hypothesis", "ml_dtypes", "psutil", "pytest", "xxhash")
# The versions of the tools that are named come from requirements-dev.txt.
_SOME_TOOLS = ("--constraint=requirements-dev.txt", *_BUILD_TOOLS, *_TEST_TOOLS)
# A third of the installed code, of which the tests import next to nothing.
_UNUSED = r"site-packages/(.*/tests|transformers/models/(?!auto)\w+|ray/(data|rllib|serve))/"


@functools.cache
def find_python(version: str) -> Path:
    if version == OWN_PYTHON:
        return Path(sys.executable).resolve()
    # Pyenv's shims refuse every version but the chosen one.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    hidden = sorted(pyenv.glob(f"versions/{version}.*/bin/python{version}"), reverse=True)
    question = "import sys; print('%d.%d' % sys.version_info[:2], sys.executable)"
    for candidate in filter(None, [shutil.which(f"python{version}"), *hidden]):
        answer = subprocess.run([candidate, "-Ic", question], capture_output=True, text=True)
        found, _, path = answer.stdout.strip().partition(" ")
        if found == version:
            return Path(path).resolve()
    raise TaskError(
        f"Python {version} is neither on PATH nor in pyenv. "
        f"Install it, or test with this Python alone: ./nox -s unit-{OWN_PYTHON}"
    )


def _require_a_compiler() -> None:
    """CMake would say so too, but only after minutes of downloads."""
    if not os.environ.get("CXX") and not any(map(shutil.which, ["c++", "g++", "clang++"])):
        raise TaskError(
            "The core needs a C++17 compiler, and none is on PATH. Install one, or name it in "
            "$CXX. On Debian and Ubuntu: sudo apt-get install g++"
        )


@dataclass(frozen=True)
class Environment:
    name: str
    version: str
    tools: tuple[str, ...]
    # Pip's arguments for our own code.
    project: tuple[str, ...]
    copies: tuple[str, ...] = ()

    @property
    def folder(self) -> Path:
        return ROOT / ".nox" / self.name

    @property
    def site_packages(self) -> Path:
        return self.folder / "lib" / f"python{self.version}" / "site-packages"

    @property
    def search_path(self) -> str:
        return os.pathsep.join([str(self.folder / "bin"), os.environ.get("PATH", os.defpath)])

    @property
    def task(self) -> Task:
        return Task(self.name, (*PINS, *CPP, *self.copies), self._facts, self._installed)

    def run(
        self,
        session: Session,
        tool: str,
        *arguments: str | Path,
        env: Mapping[str, str] | None = None,
    ) -> None:
        variables = {"PATH": self.search_path, **(env or {})}
        run(session, self.folder / "bin" / tool, *arguments, env=variables)

    def update(self, session: Session) -> None:
        Cache().run(session, [self.task], lambda due: self._install(session))

    def compile_python(self, session: Session, folder: Path) -> None:
        # On all cores, unlike pip. Some packages ship files for another Python, which fail.
        command = [self.folder / "bin/python", "-m", "compileall", "-qq", "-j0", "-x", _UNUSED]
        run(session, *map(str, command), folder, success_codes=[0, 1], silent=True)

    def _facts(self) -> Facts:
        # An editable install holds a list of the modules, though not their text.
        sources = inputs.files_in(ROOT, ["packages"])
        modules = [name for name in sources if name.endswith(".py")]
        return {
            "the interpreter": inputs.identity(find_python(self.version)),
            "the list of modules": inputs.digest(repr(modules).encode()),
            **inputs.programs("c++"),
            **inputs.variables(inputs.BUILD_VARIABLES),
        }

    def _installed(self) -> Facts:
        site = self.site_packages
        found = {f"the installed {path.stem}": "" for path in site.glob("*.dist-info")}
        for path in [*site.glob("*.pth"), *site.glob("unscathed/core/*.so")]:
            found[f"the installed {path.name}"] = inputs.digest(path.read_bytes())
        if (python := self.folder / "bin/python").exists():
            found["the installed Python"] = inputs.identity(python)
        return found

    def _install(self, session: Session) -> None:
        _require_a_compiler()
        if not self._is_usable():
            run(session, find_python(self.version), "-m", "venv", "--clear", self.folder)
        self._drop_a_build_that_would_miss_a_change()
        install = ["-m", "pip", "install", "--quiet", "--no-compile"]
        install.append("--constraint=constraints.txt")
        self.run(session, "python", *install, *self.tools)
        # Without isolation the build folder stays valid, so only changed C++ is compiled again.
        build = ["--no-build-isolation", f"--config-settings=build-dir={self.folder / 'build'}"]
        self.run(session, "python", *install, *build, *self.project)
        self.compile_python(session, self.folder / "lib")

    def _is_usable(self) -> bool:
        """One that was moved or copied would run the programs of its old place."""
        python, pip = self.folder / "bin/python", self.folder / "bin/pip"
        is_in_place = pip.exists() and str(self.folder) in pip.read_text()
        return is_in_place and python.resolve() == find_python(self.version)

    def _drop_a_build_that_would_miss_a_change(self) -> None:
        """CMake keeps its first compiler and flags, and Ninja goes by times, which `mv` keeps."""
        build = self.folder / "build"
        log, note = build / ".ninja_log", build / "inputs.json"
        tools = inputs.programs("c++") | inputs.variables(inputs.BUILD_VARIABLES)
        files = inputs.files_in(ROOT, CPP)
        sources = {name: inputs.digest((ROOT / name).read_bytes()) for name in files}
        try:
            old_tools, old_sources = json.loads(note.read_text())
            is_sound = tools == old_tools and all(
                (ROOT / name).stat().st_mtime > log.stat().st_mtime
                for name in files
                if sources[name] != old_sources.get(name)
            )
        except (OSError, ValueError):
            is_sound = False
        if not is_sound:
            shutil.rmtree(build, ignore_errors=True)
        build.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps([tools, sources]))


MAIN = Environment(
    "env", OWN_PYTHON, ("--requirement=requirements-dev.txt",), ("--editable=.[all]",)
)
SANITIZED = Environment(
    "env-sanitize",
    OWN_PYTHON,
    _SOME_TOOLS,
    (
        "--config-settings=cmake.define.UNSCATHED_SANITIZE=ON",
        "--config-settings=install.strip=false",
        "./packages/core",
    ),
    copies=("packages/core",),
)


def for_python(version: str) -> Environment:
    """Torch takes gigabytes, so only the Python that runs Nox gets it."""
    if version == OWN_PYTHON:
        return MAIN
    tools = (*_SOME_TOOLS, "pytest-xdist", "safetensors", "tensorboard")
    return Environment(f"env-{version}", version, tools, ("--editable=.",))
