"""Building every package, and using each as it is installed outside the checkout."""

import argparse
import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tasks.shell import ROOT, Session, TaskError, arguments_of, run

PARTS = sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml"))
_STEPS = [*PARTS, "wheel", "git"]
_PINNED = f"--constraint={ROOT / 'constraints.txt'}"
# Nothing may lead back to the checkout, or to another environment.
_UNSET = ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV")
_INTERPRETERS = {"python": ("python",), "bash": ("bash", "-euo", "pipefail")}


def examples(readme: Path) -> list[tuple[str, str]]:
    """The language and the text of each block of code under the heading "Example"."""
    section = readme.read_text().partition("\n## Example\n")[2].partition("\n## ")[0]
    if blocks := re.findall(r"^```(python|bash)\n(.*?)^```$", section, re.DOTALL | re.MULTILINE):
        return blocks
    raise TaskError(f"{readme} has no Python or Bash under a heading '## Example'.")


@dataclass(frozen=True)
class Installation:
    """An environment, and an empty folder to work in."""

    session: Session
    environment: Path
    folder: Path

    def run(self, *command: str | Path, silent: bool = False) -> str:
        path = os.pathsep.join([str(self.environment / "bin"), os.environ["PATH"]])
        ours = [name for name in os.environ if name.startswith("UNSCATHED_")]
        env = {**dict.fromkeys([*_UNSET, *ours]), "PATH": path}
        # Nox would look the program up on its own PATH.
        inside = ["env", f"--chdir={self.folder}"]
        return str(run(self.session, *inside, *command, env=env, silent=silent))

    def follow(self, readme: Path) -> None:
        for number, (language, text) in enumerate(examples(readme), 1):
            script = self.folder / f"example_{number}.{language}"
            script.write_text(text)
            self.run(*_INTERPRETERS[language], script)

    def run_the_main_job(self) -> None:
        self.run("unscathed", "doctor")
        self.run("unscathed", "run", "with_failure", "--mode=dp2", "--out=run")
        require_a_reported_pass(self.folder / "run")


def require_a_reported_pass(folder: Path) -> None:
    verdict = json.loads((folder / "result.json").read_text())["verdict"]
    if verdict != "pass":
        raise TaskError(f"The installed product gave the verdict '{verdict}'.")
    report = folder / "report.html"
    if not report.is_file() or "</html>" not in report.read_text():
        raise TaskError("The installed product wrote no whole report.html.")


class Workshop:
    def __init__(self, session: Session, scratch: Path) -> None:
        self._session, self._scratch = session, scratch
        self._dist, self._python = scratch / "dist", scratch / "tools/bin/python"
        run(session, sys.executable, "-m", "venv", scratch / "tools")
        run(session, self._python, "-m", "pip", "install", "--quiet", "--upgrade", "pip", "build")

    def build(self, source: Path) -> None:
        """Given no option, `build` makes the sdist and then the wheel from that alone."""
        run(self._session, self._python, "-m", "build", "-o", self._dist, source, silent=True)

    def wheel(self, name: str) -> Path:
        (wheel,) = self._dist.glob(f"{name}-*.whl")
        return wheel

    @contextlib.contextmanager
    def installed(self, *requirements: str) -> Iterator[Installation]:
        home = self._scratch / "user"
        user = Installation(self._session, home / "env", home / "work")
        user.folder.mkdir(parents=True)
        user.run(sys.executable, "-m", "venv", "--without-pip", user.environment)
        pip = [str(self._python), "-m", "pip", f"--python={user.environment}"]
        # Siblings come from the folder, as no index can hold their version.
        links = [f"--find-links={self._dist}"] if self._dist.exists() else []
        user.run(*pip, "install", "--quiet", "--no-compile", *links, *requirements)
        yield user
        shutil.rmtree(home)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./nox -s packages --")
    parser.add_argument("--only", nargs="+", choices=_STEPS, default=_STEPS)
    parser.add_argument("--newest-torch", action="store_true", help="adds a run with no pins")
    return parser


def packages(session: Session) -> None:
    options = _parser().parse_args(arguments_of(session))
    parts = [part for part in PARTS if part in options.only]
    with tempfile.TemporaryDirectory(prefix="unscathed-packages-") as scratch:
        if Path(scratch).resolve().is_relative_to(ROOT):
            raise TaskError("TMPDIR is in the checkout. Set it to a folder outside.")
        workshop = Workshop(session, Path(scratch))
        for part in PARTS if parts else ():
            workshop.build(ROOT / "packages" / part)
        for part in parts:
            with workshop.installed(_PINNED, str(workshop.wheel(f"unscathed_{part}"))) as user:
                user.follow(ROOT / "packages" / part / "README.md")
        if "wheel" in options.only or options.newest_torch:
            workshop.build(ROOT)
        products = []
        if "wheel" in options.only:
            products.append([_PINNED, f"{workshop.wheel('unscathed')}[all]"])
        if "git" in options.only:
            products.append([_PINNED, f"unscathed[trainer] @ git+{ROOT.as_uri()}"])
        if options.newest_torch:
            products.append([f"{workshop.wheel('unscathed')}[trainer]"])
        for requirements in products:
            with workshop.installed(*requirements) as user:
                user.run_the_main_job()
