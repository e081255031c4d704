"""Holds what tasks/suites.py declares against what the tests and the packages really use."""

import dataclasses
import re
import subprocess
from pathlib import Path

import pytest

from support.jobs import python
from tasks.inputs import VARIABLES, files_in
from tasks.suites import NEED_TORCH, SUITES, USES, with_all_that_they_use

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "tests"
BY_NAME = {suite.name: suite for suite in SUITES}
# The root conftest.py imports it only for --backend ray, which is never cached.
ONLY_FOR_RAY = (TESTS / "conftest.py", TESTS / "support/ray_service.py")


def modules_named(text):
    """By its text, not its syntax, so that scripts in strings and `python -m` count too."""
    names = set(re.findall(r"\b[a-z_]\w*(?:\.\w+)+", text))
    for module, members in re.findall(r"from ([\w.]+) import (\([^)]*\)|.*)", text):
        names |= {f"{module}.{member}" for member in re.findall(r"\w+", members)}
    return [name.split(".") for name in names]


def packages_named(text):
    return {name[1] for name in modules_named(text) if name[0] == "unscathed"} & USES.keys()


def places_named(text):
    """Paths that begin at the checkout's root, as in `ROOT / "docs" / "core.md"`."""
    pattern = r'(?:parents\[\d\]|ROOT)(?: / |\.r?glob\(|\.joinpath\()f?"([^"*{]*)'
    return [ROOT / name for name in re.findall(pattern, text.replace('" / "', "/"))]


def code_of(suite):
    waiting, found = [TESTS / "conftest.py", *(ROOT / suite.folder).rglob("*.py")], set()
    while waiting:
        found.add(file := waiting.pop())
        for name in modules_named(file.read_text()):
            for length in range(2, len(name) + 1):
                module = TESTS.joinpath(*name[:length]).with_suffix(".py")
                if module.exists() and module not in found and (file, module) != ONLY_FOR_RAY:
                    waiting.append(module)
    return found


def undeclared(suite):
    used = set(code_of(suite))
    for text in [file.read_text() for file in used]:
        packages = with_all_that_they_use(packages_named(text))
        used |= {*places_named(text), *(ROOT / "packages" / name for name in packages)}
    names = [str(path.relative_to(ROOT)) for path in used]
    return set(files_in(ROOT, names)) - set(files_in(ROOT, suite.paths))


@pytest.mark.parametrize("name", BY_NAME)
def test_a_suite_declares_all_that_it_uses(name):
    assert (ROOT / BY_NAME[name].folder).is_dir()
    assert undeclared(BY_NAME[name]) == set()


@pytest.mark.parametrize(
    ("name", "declared", "missed"),
    [
        ("modes", {"packages": ()}, "packages/modes/pyproject.toml"),
        ("faults", {"packages": ("faults",)}, "packages/trainer/pyproject.toml"),
        ("core", {"also_reads": ()}, "docs/core.md"),
        ("sweeps", {"also_reads": ()}, ".github/workflows/ci.yml"),
    ],
)
def test_too_short_a_declaration_is_caught(name, declared, missed):
    assert missed in undeclared(dataclasses.replace(BY_NAME[name], **declared))


@pytest.mark.parametrize("package", sorted(path.name for path in ROOT.glob("packages/*")))
def test_a_package_declares_all_that_it_imports_or_runs(package):
    text = "\n".join(path.read_text() for path in ROOT.glob(f"packages/{package}/src/**/*.py"))
    assert packages_named(text) <= with_all_that_they_use([package])


@pytest.mark.parametrize("name", BY_NAME)
def test_a_suite_declares_the_cpp_and_the_pins(name):
    assert {"cpp", "constraints.txt", "pyproject.toml"} <= set(BY_NAME[name].paths)


def test_what_our_pytest_plugin_loads_is_an_input_of_the_smallest_suite():
    script = """
        import sys, unscathed.harness.pytest_plugin
        for name, module in sys.modules.items():
            if name.startswith("unscathed."):
                print(module.__file__)
    """
    loaded = subprocess.run(python(script), check=True, capture_output=True, text=True).stdout
    files = [Path(line) for line in loaded.splitlines() if line.endswith(".py")]
    sources = {str(file.relative_to(ROOT)) for file in files}
    assert sources
    assert sources <= set(files_in(ROOT, BY_NAME["core"].paths))


def test_every_variable_that_the_packages_read_is_an_input():
    text = "\n".join(path.read_text() for path in ROOT.glob("packages/*/src/**/*.py"))
    names = re.findall(r'(?:environ\.(?:get|pop|setdefault)\(|getenv\(|_VARIABLE = )"(\w+)"', text)
    assert "UNSCATHED_RUNS" in names
    assert [name for name in names if not name.startswith(VARIABLES)] == []


def test_a_change_in_modes_spares_the_suites_that_do_not_use_it():
    reached = {suite.name for suite in SUITES if "packages/modes" in suite.paths}
    assert {"modes", "execution", "harness"} <= reached
    assert reached.isdisjoint(["core", "profiler"])


@pytest.mark.parametrize("name", NEED_TORCH)
def test_what_is_left_out_without_torch_exists(name):
    path, _, test = name.partition("::")
    assert (ROOT / path).exists()
    assert not test or f"def {test}" in (ROOT / path).read_text()
