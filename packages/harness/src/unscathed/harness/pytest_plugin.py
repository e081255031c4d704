"""The pytest fixture `check_job`."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from unscathed.harness.search.checking.api import CheckedJob


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("unscathed").addoption(
        "--unscathed-out",
        metavar="DIR",
        type=Path,
        help="keep the evidence of each check_job here, in a folder that is named after its test",
    )


@pytest.fixture
def check_job(tmp_path: Path, request: pytest.FixtureRequest) -> Callable[..., "CheckedJob"]:
    """Runs `unscathed check` on a command, and fails the test unless the verdict is a pass."""
    from unscathed.harness.results.folders import claim_folder
    from unscathed.harness.search.checking import api

    numbers = itertools.count(1)

    def check(*arguments: Any, **options: Any) -> "CheckedJob":
        if "out" not in options and (root := request.config.getoption("--unscathed-out")):
            root = request.config.invocation_params.dir / root
            options["out"] = claim_folder(root, request.node.name[:100])
        options.setdefault("out", tmp_path / f"unscathed-{next(numbers)}")
        checked = api.check_job(*arguments, **options)
        if not checked:
            pytest.fail(str(checked), pytrace=False)
        return checked

    return check
