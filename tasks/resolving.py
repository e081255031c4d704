"""Checking that everything can be installed on each Python, without installing it."""

import sys
import tempfile
from pathlib import Path

from tasks.shell import ROOT, Session, run

# The first is the oldest that `requires-python` admits. None of them need be installed.
PROMISED_PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")


def resolve(session: Session) -> None:
    projects = [ROOT / "pyproject.toml", *sorted(ROOT.glob("packages/*/pyproject.toml"))]
    for_users = ["--all-extras", *map(str, projects)]
    for_nox = [*for_users, "requirements-dev.txt", "--constraint=constraints.txt"]
    with tempfile.TemporaryDirectory(prefix="unscathed-resolve-") as scratch:
        run(session, sys.executable, "-m", "venv", scratch)
        run(session, Path(scratch, "bin/python"), "-m", "pip", "install", "--quiet", "uv")
        # Unlike pip, uv resolves for another Python, and reads a wheel's metadata alone.
        uv = [str(Path(scratch, "bin/uv")), "pip", "compile", "--quiet"]
        for version in PROMISED_PYTHONS:
            for requirements in (for_users, for_nox):
                run(session, *uv, f"--python-version={version}", *requirements, silent=True)
