"""The pytest fixture `check_job`."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from unscathed.harness.search.checking.api import CheckedJob


@pytest.fixture
def check_job(tmp_path: Path) -> Callable[..., "CheckedJob"]:
    """Runs `unscathed check` on a command, and fails the test unless the verdict is a pass."""
    from unscathed.harness.search.checking import api

    numbers = itertools.count(1)

    def check(*arguments: Any, **options: Any) -> "CheckedJob":
        options.setdefault("out", tmp_path / f"unscathed-{next(numbers)}")
        checked = api.check_job(*arguments, **options)
        if not checked:
            pytest.fail(str(checked), pytrace=False)
        return checked

    return check
