"""Getting Chromium, with stand-ins for Debian's tools."""

import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from tasks import chromium
from tasks.shell import TaskError

# As if one of its sources were out of reach, which must not matter.
APT = """
for word; do case $word in
    update) exit 100 ;;
    --option=Dir::Cache=*) cache=${word##*=} ;;
esac; done
echo 'echo "$1 $LD_LIBRARY_PATH"' > "$cache/archives/chromium-headless-shell_1_amd64.deb"
"""
DPKG = """
mkdir -p "$3/usr/lib/chromium" "$3/usr/lib/x86_64-linux-gnu"
install "$2" "$3/usr/lib/chromium/chromium-headless-shell"
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a script on a PATH that has neither a browser nor apt."""
    (folder := tmp_path / "bin").mkdir()
    for name in ("dirname", "install", "mkdir"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setattr(chromium, "HOME", tmp_path / "a checkout/.nox/chromium")

    def write(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}")
        (folder / name).chmod(0o755)

    return write


def provide():
    def run(*command, success_codes=(0,), **options):
        assert subprocess.run(command).returncode in success_codes
        return True

    chromium.provide(SimpleNamespace(run=run, log=print))


def test_a_browser_on_path_is_used(install):
    install("google-chrome", "")
    provide()
    assert chromium.find() == shutil.which("google-chrome")
    assert not chromium.HOME.exists()


def test_debians_is_unpacked_once_and_finds_its_libraries(install):
    install("apt-get", APT)
    install("dpkg-deb", DPKG)
    provide()
    install("apt-get", "exit 1")
    provide()
    said = subprocess.check_output([chromium.find(), "--flag"], text=True)
    flag, libraries = said.strip().split(" ", 1)
    assert flag == "--flag"
    searched = map(os.path.normpath, libraries.split(":"))
    assert str(chromium.HOME / "usr/lib/x86_64-linux-gnu") in searched


@pytest.mark.parametrize("has_apt", [False, True], ids=["no apt", "no such package"])
def test_where_it_cannot_be_had_the_error_says_what_to_install(install, has_apt):
    if has_apt:
        install("apt-get", "exit 100")
    with pytest.raises(TaskError, match="Install one"):
        provide()
    assert chromium.find() is None
