"""An environment is made again when it no longer matches the checkout."""

import os
import sys
from types import SimpleNamespace

import pytest

from tasks import environments, linting, packaging
from tasks.cache import Cache
from tasks.environments import MAIN, OWN_PYTHON
from tasks.shell import TaskError

SITE = f".nox/env/lib/python{OWN_PYTHON}/site-packages"
MODULE = "packages/modes/src/names.py"


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A checkout with an environment."""
    monkeypatch.setattr(environments, "ROOT", tmp_path)
    monkeypatch.setattr(environments, "Cache", lambda: Cache(tmp_path))
    for name in ("cpp/diff.cpp", MODULE, f"{SITE}/torch-2.dist-info/METADATA"):
        write(tmp_path / name)
    write(tmp_path / ".nox/env/bin/pip", f"#!{tmp_path}/.nox/env/bin/python")
    (tmp_path / ".nox/env/bin/python").symlink_to(sys.executable)
    update()
    return tmp_path


def update():
    """The words of the commands that it would run."""
    words = []
    MAIN.update(SimpleNamespace(posargs=[], log=print, run=lambda *c, **_: words.extend(c) or ""))
    return words


def test_an_edit_to_python_needs_no_install(root):
    write(root / MODULE, "edited")
    assert update() == []


@pytest.mark.parametrize(
    "name",
    [
        *("cpp/diff.cpp", "constraints.txt", "packages/modes/src/new.py"),
        *(f"{SITE}/torch-3.dist-info/METADATA", f"{SITE}/unscathed/core/_native.so"),
    ],
)
def test_these_do_and_keep_the_environment(root, name):
    write(root / name, "edited")
    words = update()
    assert ("install" in words, "--clear" in words) == (True, False)


def test_an_environment_from_another_checkout_is_cleared(root):
    write(root / ".nox/env/bin/pip", "#!/elsewhere/.nox/env/bin/python")
    write(root / "constraints.txt")
    assert "--clear" in update()


def test_cpp_that_is_put_back_with_its_old_time_is_compiled_again(root):
    write(log := root / ".nox/env/build/.ninja_log")
    os.utime(log, (2, 2))
    write(root / "cpp/diff.cpp", "edited")
    update()
    assert log.exists()
    write(root / "cpp/diff.cpp", "as it was")
    os.utime(root / "cpp/diff.cpp", (1, 1))
    update()
    assert not log.exists()


@pytest.mark.parametrize("variable", ["CXX", "CXXFLAGS"])
def test_another_compiler_or_flag_starts_a_new_build(root, monkeypatch, variable):
    write(log := root / ".nox/env/build/.ninja_log")
    monkeypatch.setenv(variable, "another")
    update()
    assert not log.exists()


def test_nothing_is_downloaded_without_a_compiler(root, monkeypatch):
    monkeypatch.setenv("PATH", str(root))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(TaskError, match=r"needs a C\+\+17 compiler"):
        MAIN.update(SimpleNamespace(posargs=[], log=print))


def test_lint_does_not_pass_without_actionlint(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *names, **options: None)
    with pytest.raises(TaskError, match="needs actionlint"):
        linting.lint(SimpleNamespace())


def test_packages_are_not_tried_inside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.setattr(packaging, "ROOT", tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(TaskError, match="TMPDIR is in the checkout"):
        packaging.packages(SimpleNamespace(posargs=[]))
