import contextlib
import gc
import os
import signal
import sys

import psutil
import pytest
from hypothesis import HealthCheck, settings

from support import isolation
from support.family import Family

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    asked_for = os.environ.get("UNSCATHED_BACKEND", "").strip().lower()
    parser.addoption("--scheduled", action="store_true", help="also run scheduled_only tests")
    parser.addoption("--gpu", action="store_true", help="also run gpu_only tests")
    parser.addoption("--backend", choices=["local", "ray"], default=asked_for or "local")
    parser.addoption("--address", help="of a Ray cluster; by default one is started")
    parser.addoption("--rounds", type=int, default=500, help="damaged copies of each fuzzed file")
    parser.addoption("--seed", type=int, default=0, help="seeds the fuzzer")


def pytest_cmdline_main(config):
    """Ray must not see the network, so pytest starts over in a private one."""
    address = config.getoption("--address")
    if os.environ.get("UNSCATHED_ADDRESS") and not address:
        raise pytest.UsageError("The tests do not read UNSCATHED_ADDRESS. Give --address.")
    if address and config.getoption("--backend") != "ray":
        raise pytest.UsageError("--address needs --backend ray.")
    if config.getoption("--backend") == "ray" and not isolation.is_isolated():
        from support.ray_service import find

        # Any other address is that of a real cluster, which the caller has chosen.
        if not address or (service := find(address)):
            prefix = isolation.beside(service) if address else isolation.ISOLATED
            again = [*prefix, sys.executable, "-m", "pytest", *config.invocation_params.args]
            os.execvp(again[0], again)


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, which the tests' programs would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    is_asked_for = {
        "scheduled_only": config.getoption("--scheduled"),
        "gpu_only": config.getoption("--gpu") or os.path.exists("/dev/nvidiactl"),
        "ray_only": config.getoption("--backend") == "ray",
    }
    unwanted = [marker for marker, is_asked in is_asked_for.items() if not is_asked]
    left_out = [item for item in items if any(map(item.get_closest_marker, unwanted))]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    # Else every full collection would walk all that torch and the other imports have made.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def backend(pytestconfig):
    """The environment alone chooses it. One that was asked for and is absent fails every test."""
    name, address = map(pytestconfig.getoption, ["--backend", "--address"])
    with contextlib.ExitStack() as stack:
        environment = stack.enter_context(pytest.MonkeyPatch.context())
        environment.setenv("UNSCATHED_BACKEND", name)
        if name == "ray":
            from support.ray_service import running

            environment.setenv("UNSCATHED_ADDRESS", address or stack.enter_context(running()))
            if isolation.is_isolated():
                environment.setenv("RAY_AUTH_MODE", "disabled")
        yield name


@pytest.fixture(scope="session", autouse=True)
def _state_folder(tmp_path_factory):
    """The key for replays must not go to the real home folder."""
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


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
