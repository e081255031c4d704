import re
from pathlib import Path

from unscathed.trainer.bugs.catalogue import BUGS

PACKAGES = Path(__file__).parents[2] / "packages"


def test_there_are_enough_of_every_kind():
    assert len(BUGS) >= 24
    assert len({bug.kind for bug in BUGS.values()}) == 9


def test_each_is_a_patch_that_nothing_else_names():
    sources = [path for path in PACKAGES.rglob("*.py") if path.parent.name != "bugs"]
    elsewhere = "".join(path.read_text() for path in sources)
    for name, bug in BUGS.items():
        assert name not in elsewhere
        assert f"def {name}(" in next(PACKAGES.rglob(f"bugs/{bug.module}.py")).read_text()


def test_the_search_and_the_checks_know_nothing_of_bugs():
    folders = [*PACKAGES.rglob("exploring"), *PACKAGES.rglob("checks"), PACKAGES / "faults"]
    assert len(folders) == 3
    for path in (path for folder in folders for path in folder.rglob("*.py")):
        # A comment or a message may say that a difference means "a bug" or "no bug".
        assert not re.search("(?<! a )(?<! no )bug", path.read_text()), path
