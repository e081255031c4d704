"""What the sessions ask Nox to run, and what they refuse."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from tasks import environments, graph, packaging, resolving, testing
from tasks.cache import Cache, Task
from tasks.shell import ROOT, TaskError, run


class Session:
    """Runs commands as Nox does."""

    def __init__(self, *posargs):
        self.posargs, self.said = list(posargs), []
        self.log = self.said.append

    def run(self, *command, env=None, **options):
        variables = {k: v for k, v in {**os.environ, **(env or {})}.items() if v is not None}
        return subprocess.run(command, env=variables, check=True, capture_output=True).stdout

    def skip(self, message):
        raise InterruptedError(message)


@pytest.fixture
def pytest_calls(tmp_path, monkeypatch):
    """The arguments of each pytest, which passes at once."""
    calls = []
    monkeypatch.setattr(testing, "Cache", lambda: Cache(tmp_path))
    monkeypatch.setattr(testing, "_pytest", lambda session, place, chosen: calls.append(chosen))
    monkeypatch.setattr(environments.Environment, "task", Task("env", ()))
    monkeypatch.setattr(environments.Environment, "compile_python", lambda *arguments: None)
    monkeypatch.setattr(testing, "_UNCACHED_BY", ())
    Cache(tmp_path).run(Session(), [Task("env", ())], lambda due: None)
    return calls


def test_unit_leaves_out_the_suites_that_have_passed(pytest_calls, tmp_path):
    for arguments in (["-k", "one"], [], []):
        testing.unit(Session(*arguments), environments.OWN_PYTHON)
    assert len(pytest_calls) == 2
    assert "--ignore=tests/core" not in pytest_calls[-1]

    (tmp_path / "packages/modes").mkdir(parents=True)
    (tmp_path / "packages/modes/new.py").touch()
    testing.unit(Session(), environments.OWN_PYTHON)
    assert "--ignore=tests/core" in pytest_calls[-1]
    assert "--ignore=tests/modes" not in pytest_calls[-1]

    testing.unit(Session("--force"), environments.OWN_PYTHON)
    assert pytest_calls[-1] == pytest_calls[0]


def test_another_python_names_what_it_leaves_out(pytest_calls):
    testing.unit(session := Session(), "3.99")
    assert "--ignore=tests/checking" in pytest_calls[0]
    assert "tests/checking" in session.said[0]


@pytest.mark.parametrize("indent", ["", "def test_it():\n    "], ids=["module", "test"])
def test_a_skip_for_want_of_a_module_is_an_error(tmp_path, indent):
    (tmp_path / "test_a.py").write_text(f"import pytest\n{indent}pytest.importorskip('no_torch')")
    command = [sys.executable, "-m", "pytest", "--junitxml=junit.xml"]
    subprocess.run(command, cwd=tmp_path, capture_output=True)
    with pytest.raises(TaskError, match="test_a"):
        testing.refuse_missing_modules(tmp_path / "junit.xml")


def test_a_command_that_nox_passed_over_is_no_pass():
    session = Session()
    session.run = lambda *command, **options: None
    with pytest.raises(InterruptedError):
        run(session, "pytest")


def test_a_missing_python_is_an_error_that_the_graph_shows():
    with pytest.raises(TaskError, match=r"Python 3\.99 is neither"):
        environments.find_python("3.99")
    rows = {row.split()[1]: row for row in graph.graph(["3.99"], forced=True)}
    assert rows["unit-3.99"].startswith("fail")
    assert rows["lint"].split() == ["run", "lint", "--force"]
    assert rows["e2e"].endswith("never cached")


@pytest.mark.parametrize("arguments", [["--backend", "ray"], ["--backend=ray", "--scheduled"]])
def test_e2e_on_ray_includes_the_clusters_contract(arguments):
    assert testing.CLUSTER_CONTRACT in testing.e2e_command(arguments)
    assert testing.CLUSTER_CONTRACT not in testing.e2e_command(["--backend", "local", "-k", "ray"])


def test_every_extra_and_tool_is_resolved_from_the_oldest_promised_python_on():
    session, commands = Session(), []
    session.run = lambda *command, **options: commands.append(command) or True
    resolving.resolve(session)
    projects = [ROOT / "pyproject.toml", *ROOT.glob("packages/*/pyproject.toml")]
    (oldest,) = {re.search(r'requires-python = ">=(.*)"', p.read_text())[1] for p in projects}
    assert f"Python {oldest} or newer" in (ROOT / "README.md").read_text()
    for_users, for_nox = (set(c) for c in commands if f"--python-version={oldest}" in c)
    assert {"--all-extras", *map(str, projects)} <= for_users
    assert for_nox - for_users == {"requirements-dev.txt", "--constraint=constraints.txt"}
    assert re.search(r"session: \[.*\bresolve\b", (ROOT / ".github/workflows/ci.yml").read_text())


def test_the_nightly_run_reaches_every_folder():
    assert testing.e2e_command(["--scheduled"])[:2] == ["pytest", "tests"]
    assert testing.e2e_command([])[:2] == ["pytest", "tests/e2e"]


def test_the_nightly_run_on_ray_reaches_every_test_that_needs_ray():
    paths = [ROOT / word for word in testing.e2e_command(["--scheduled", "--backend=ray"])]
    files = [
        file
        for file in ROOT.glob("tests/**/*.py")
        if re.search(r"mark\.ray_only", file.read_text())
    ]
    assert files
    assert [file for file in files if not any(map(file.is_relative_to, paths))] == []


@pytest.mark.parametrize("arguments", [["--scheduled"], [], ["--entry", "{}", "--out", "tests"]])
def test_e2e_gets_chromium_and_the_trainers_only_for_the_long_tests(monkeypatch, arguments):
    asked = []
    monkeypatch.setattr(testing.chromium, "provide", asked.append)
    monkeypatch.setattr(testing, "MAIN", Mock())
    monkeypatch.setattr(testing, "TRAINERS", [trainer := Mock()])
    testing.e2e(Session(*arguments))
    assert bool(asked) == trainer.update.called == (arguments == ["--scheduled"])


@pytest.mark.parametrize("unshare", [None, "false"], ids=["absent", "refused"])
def test_ray_is_not_started_without_a_private_network(tmp_path, monkeypatch, unshare):
    if unshare:
        (tmp_path / "unshare").symlink_to(shutil.which(unshare))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(testing, "MAIN", Mock())
    with pytest.raises(TaskError, match="user namespaces"):
        testing.ray(Session())
    assert testing.MAIN.mock_calls == []


def test_e2e_hands_an_entry_to_the_sweep():
    arguments = ["--entry", '{"id": "a=b"}', "--out", "results"]
    assert testing.e2e_command(arguments) == ["unscathed", "sweep", "run", *arguments]


@pytest.mark.parametrize("part", packaging.PARTS)
def test_every_package_has_a_readme_with_an_example(part):
    assert 'readme = "README.md"' in (ROOT / "packages" / part / "pyproject.toml").read_text()
    assert packaging.examples(ROOT / "packages" / part / "README.md")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("\n## Example\n```python\nassert False\n```", subprocess.CalledProcessError),
        ("\n## Example\n```bash\nfalse\ntrue\n```", subprocess.CalledProcessError),
        ("```bash\ntrue\n```\n## Example\nNone yet.", TaskError),
    ],
)
def test_a_readme_whose_example_is_wrong_or_absent_fails(tmp_path, text, error):
    (tmp_path / "README.md").write_text(text)
    user = packaging.Installation(Session(), Path(sys.prefix), tmp_path)
    with pytest.raises(error):
        user.follow(tmp_path / "README.md")


@pytest.mark.parametrize(("verdict", "message"), [("fail", "'fail'"), ("pass", "report.html")])
def test_the_main_job_must_pass_and_write_its_report(tmp_path, verdict, message):
    (tmp_path / "result.json").write_text(json.dumps({"verdict": verdict}))
    with pytest.raises(TaskError, match=message):
        packaging.require_a_reported_pass(tmp_path)
