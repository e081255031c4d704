import pytest

from support.records import SyntheticRun, check


@pytest.fixture
def run(tmp_path):
    return SyntheticRun(tmp_path / "run")


@pytest.fixture
def expect():
    """Assert one check's verdict and message, and that the run as a whole does not pass."""

    def expect(result, name, verdict, message):
        found = check(result, name)
        assert (found.verdict, message in found.message) == (verdict, True), found.message
        assert result.verdict != "pass"

    return expect
