import contextlib

import psutil
import pytest
from hypothesis import HealthCheck, settings

from support.family import Family

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--scheduled", action="store_true", help="also run scheduled_only tests")
    parser.addoption("--rounds", type=int, default=500, help="damaged copies of each fuzzed file")
    parser.addoption("--seed", type=int, default=0, help="seeds the fuzzer")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--scheduled"):
        return
    long_tests = [item for item in items if item.get_closest_marker("scheduled_only")]
    config.hook.pytest_deselected(items=long_tests)
    items[:] = [item for item in items if item not in long_tests]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Where runs with no --out go."""
    monkeypatch.setenv("UNSCATHED_RUNS", str(tmp_path / "runs"))
    return tmp_path / "runs"


@pytest.fixture
def family():
    family = Family()
    yield family
    for process in family.alive():
        with contextlib.suppress(psutil.Error):
            process.kill()
