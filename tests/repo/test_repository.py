"""Tests that keep the docs and the packaging true."""

import ast
import re
from pathlib import Path

import pytest

from unscathed import probe
from unscathed.comparison.checks import CHECKS
from unscathed.core.faults.spelling import KEYS
from unscathed.faults import KINDS, POINTS
from unscathed.harness.scenarios.builtin import SCENARIOS
from unscathed.modes import PRESETS
from unscathed.trainer.bugs.catalogue import BUGS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PACKAGES = sorted(path.name for path in (ROOT / "packages").iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("scenarios.md", SCENARIOS),
        ("trainer.md", PRESETS),
        ("faults.md", [*KINDS, *POINTS, *KEYS]),
        ("bugs.md", BUGS),
        ("checks.md", CHECKS),
        ("architecture.md", PACKAGES),
    ],
)
def test_every_name_is_documented(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


def test_every_probe_call_is_documented():
    text = (ROOT / "docs/own-trainer.md").read_text()
    assert [name for name in probe.__all__ if f"{name}(" not in text] == []


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_is_in_the_bundle_and_declares_the_siblings_that_it_imports(package):
    assert f'"packages/{package}/src/unscathed/{package}"' in (ROOT / "pyproject.toml").read_text()
    imported = set()
    for path in (ROOT / "packages" / package).glob("src/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("unscathed"):
                imported.add(f"{node.module}.{node.names[0].name}".split(".")[1])
    project = (ROOT / "packages" / package / "pyproject.toml").read_text()
    assert imported - {package} <= set(re.findall(r'"unscathed-(\w+)==', project))
