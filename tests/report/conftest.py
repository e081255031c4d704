import pytest

from support.records import SyntheticRun


@pytest.fixture
def run(tmp_path):
    return SyntheticRun(tmp_path / "a run")
