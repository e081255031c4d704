"""The sessions that read the code without running it."""

import os
import shutil

from tasks import inputs
from tasks.cache import Cache, Task
from tasks.environments import MAIN
from tasks.inputs import Facts
from tasks.shell import ROOT, Session, TaskError, run
from tasks.suites import PINS

_ACTIONLINT_VERSION = "1.7.12"
_ACTIONLINT_HOME = ROOT / ".nox" / "actionlint"


def _search_path() -> str:
    return os.pathsep.join([MAIN.search_path, str(_ACTIONLINT_HOME / "bin")])


def _facts() -> Facts:
    # Actionlint hands scripts to the last two, if it finds them.
    found = inputs.programs("actionlint", "shellcheck", "pyflakes", path=_search_path())
    return found | inputs.variables(inputs.VARIABLES)


LINT = Task("lint", (".",), _facts, needs=(MAIN.task,), uncached_by=("PYTHONPATH",))
TYPES = Task(
    "types",
    ("packages", "mypy.ini", ".mypy.ini", *PINS),
    lambda: inputs.variables(inputs.VARIABLES),
    needs=(MAIN.task,),
    uncached_by=("PYTHONPATH", "MYPYPATH"),
)


def lint(session: Session) -> None:
    actionlint = shutil.which("actionlint", path=_search_path()) or _install_actionlint(session)

    def check(due: list[Task]) -> None:
        MAIN.run(session, "ruff", "check")
        MAIN.run(session, "ruff", "format", "--check")
        MAIN.run(session, "lint-imports")
        # Named, since it finds them by itself only in a Git repository.
        workflows = sorted(ROOT.glob(".github/workflows/*.y*ml"))
        run(session, actionlint, *workflows, env={"PATH": _search_path()})
        MAIN.run(session, "zizmor", "--offline", ".github", "action.yml")

    Cache().run(session, [LINT], check)


def types(session: Session) -> None:
    Cache().run(session, [TYPES], lambda due: MAIN.run(session, "mypy"))


def _install_actionlint(session: Session) -> str:
    """Its makers do not publish it for pip."""
    if conda := next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None):
        source = ["--override-channels", "--channel=conda-forge", "actionlint"]
        run(session, conda, "create", "--yes", "--quiet", "--prefix", _ACTIONLINT_HOME, *source)
    elif shutil.which("go"):
        module = f"github.com/rhysd/actionlint/cmd/actionlint@v{_ACTIONLINT_VERSION}"
        run(session, "go", "install", module, env={"GOBIN": str(_ACTIONLINT_HOME / "bin")})
    else:
        raise TaskError(
            "lint needs actionlint. Put it on PATH, or else micromamba, conda or go, "
            "with which this installs it."
        )
    return str(_ACTIONLINT_HOME / "bin" / "actionlint")
