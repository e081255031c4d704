"""Getting the browser that the report's tests drive."""

import os
import shutil
import tempfile
from pathlib import Path

from tasks.shell import ROOT, Session, TaskError, run

NAMES = ("chromium", "chromium-browser", "google-chrome", "chromium-headless-shell")
HOME = ROOT / ".nox" / "chromium"
_PACKAGE = "chromium-headless-shell"
_ADVICE = (
    "The report's tests need Chromium or Google Chrome, and Nox can fetch it only from Debian's "
    f"packages. Install one, so that one of these is on PATH: {', '.join(NAMES)}."
)
_LAUNCHER = f"""#!/bin/sh
home=$(dirname "$0")/..
for folder in "$home"/usr/lib/*-linux-*/pulseaudio "$home"/usr/lib/*-linux-* "$home"/lib/*-linux-*
do
    export LD_LIBRARY_PATH="$folder${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
done
export FONTCONFIG_FILE="$home/fonts.conf" XDG_CACHE_HOME="$home/cache"
exec "$home/usr/lib/chromium/{_PACKAGE}" "$@"
"""
# On a machine that has no fonts, one is among the downloads.
_FONTS = """<fontconfig>
  <dir>/usr/share/fonts</dir>
  <dir prefix="relative">usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>
"""


def search_path() -> str:
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(HOME / "bin")])


def find() -> str | None:
    """The one on PATH, or else the one that `provide` unpacked."""
    return next(filter(None, (shutil.which(name, path=search_path()) for name in NAMES)), None)


def provide(session: Session) -> None:
    if not find():
        shutil.rmtree(HOME, ignore_errors=True)
        HOME.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            for package in _download(session, Path(scratch)):
                run(session, "dpkg-deb", "--extract", package, HOME, log=False)
        _write_launcher()
    session.log(f"Chromium is {find()}")


def _download(session: Session, folder: Path) -> list[Path]:
    """Debian's package, and those that it needs and this machine lacks.

    Apt keeps its lists and downloads in `folder`, so it needs no root and installs nothing.
    """
    if not shutil.which("apt-get"):
        raise TaskError(_ADVICE)
    for name in ("lists", "archives"):
        (folder / name / "partial").mkdir(parents=True)
    settings = [f"Dir::State::Lists={folder / 'lists'}", f"Dir::Cache={folder}"]
    # As root, apt would hand the download to a user who cannot enter the folder.
    settings += ["Debug::NoLocking=true", "APT::Sandbox::User=root"]
    apt = ["apt-get", "-qq", *(f"--option={setting}" for setting in settings)]
    # One source that is out of reach fails the update, though the others may be enough.
    run(session, *apt, "update", success_codes=[0, 100])
    install = ["install", "--download-only", "--no-install-recommends", _PACKAGE]
    run(session, *apt, *install, success_codes=[0, 100])
    # Apt has said why. Ubuntu, for one, has no such package.
    if not any(folder.glob(f"archives/{_PACKAGE}_*.deb")):
        raise TaskError(_ADVICE)
    return sorted(folder.glob("archives/*.deb"))


def _write_launcher() -> None:
    """It is written last, so that a download that was cut short is never taken for a browser."""
    (HOME / "fonts.conf").write_text(_FONTS)
    launcher = HOME / "bin" / _PACKAGE
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_text(_LAUNCHER)
    launcher.chmod(0o755)
