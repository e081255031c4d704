import json
import subprocess

import pytest

from support.jobs import UNSCATHED


@pytest.fixture
def unscathed(runs, family):
    """Run the real command, and make sure that it shows no traceback and leaves no process."""

    def run(*arguments):
        command = [*UNSCATHED, *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, env=family.env)
        assert "Traceback" not in process.stderr
        assert family.alive() == []
        return process

    return run


@pytest.fixture
def passes(unscathed, tmp_path):
    """Run a scenario that must pass, into `tmp_path / "run"`, and return its result.json."""

    def run(scenario, mode, *flags):
        process = unscathed("run", scenario, "--mode", mode, "--out", tmp_path / "run", *flags)
        assert process.returncode == 0, process.stderr + process.stdout
        result = json.loads((tmp_path / "run/result.json").read_text())
        assert result["verdict"] == "pass"
        return result

    return run
