import importlib.metadata
import json
import os
import subprocess

import pytest
from typer.testing import CliRunner

from support.jobs import python
from unscathed.core import _native
from unscathed.harness.cli import doctor
from unscathed.harness.cli.commands import app

ALL = ["unscathed", "numpy", "torch", "megatron-core", "safetensors", "transformers", "ray"]
TWO_GPUS = """
from types import SimpleNamespace as Names
print("a greeting with no end of line", end="")
version = Names(cuda="13.0")
cuda = Names(is_available=lambda: True, device_count=lambda: 2, get_device_name="card {}".format)
"""


@pytest.fixture
def examine(tmp_path, monkeypatch):
    """Runs the command as if just these were installed, with this as the text of torch."""

    def run(installed, *flags, torch=TWO_GPUS):
        def version(name):
            if name not in installed:
                raise importlib.metadata.PackageNotFoundError(name)
            return "1.2"

        (tmp_path / "torch.py").write_text(torch)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setattr(importlib.metadata, "version", version)
        answer = CliRunner().invoke(app, ["doctor", *flags])
        return answer.exit_code, json.loads(answer.stdout) if flags else answer.stdout

    return run


def test_it_reports_versions_devices_and_the_simd_path(examine):
    code, found = examine(ALL, "--json")
    assert (code, found["missing"], found["problems"]) == (0, [], [])
    assert list(found["versions"]) == ["python", *ALL]
    assert found["devices"]["gpus"] == ["card 0", "card 1"]
    assert found["simd"]["supported"] == _native.supported_paths()
    _, text = examine(ALL)
    assert "card 0, card 1 (CUDA 13.0)" in text
    assert "Nothing is missing." in text


def test_what_is_missing_comes_with_its_command_and_is_no_failure(examine):
    code, text = examine(["unscathed"], torch="raise SystemExit('it must not be imported')")
    assert code == 0
    extras = {"torch": "trainer", "megatron-core": "trainer", "transformers": "rollout"}
    for name, extra in {**extras, "ray": "ray"}.items():
        (line,) = (line for line in text.splitlines() if line.startswith(f"Missing: {name},"))
        assert line.endswith(f"pip install '.[{extra}]'")


def test_one_who_has_the_parts_is_not_sent_to_the_bundle(examine):
    _, found = examine(["unscathed-core", "unscathed-harness"], "--json")
    commands = {lack["name"]: lack["install"] for lack in found["missing"]}
    assert commands["unscathed-trainer"] == "pip install ./packages/trainer"
    assert all("./packages/" in command for command in commands.values())


def test_the_bundle_beside_a_part_is_a_problem(examine):
    code, text = examine([*ALL, "unscathed-core"])
    assert code == 1
    assert "pip uninstall unscathed unscathed-core &&" in text


@pytest.mark.parametrize(
    ("torch", "cause"),
    [
        ("raise OSError('libcudnn.so.9: no such file')", "libcudnn.so.9"),
        ("import os; os.kill(os.getpid(), 9)", "SIGKILL"),
        ("raise SystemExit(0)", "code 0"),
    ],
)
def test_it_survives_a_torch_that_does_not_load(examine, torch, cause):
    code, found = examine(ALL, "--json", torch=torch)
    (problem,) = found["problems"]
    assert (code, cause in problem, found["devices"]["gpus"]) == (1, True, [])


def test_it_survives_a_torch_that_hangs(examine, monkeypatch):
    monkeypatch.setattr(doctor, "_TIMEOUT_S", 0.2)
    _, found = examine(ALL, "--json", torch="import signal; signal.pause()")
    assert "torch is installed, and does not load: no answer" in found["problems"][-1]


def test_a_simd_path_that_does_not_exist_is_a_problem(examine, monkeypatch):
    monkeypatch.setenv("UNSCATHED_SIMD", "abacus")
    code, text = examine(ALL)
    assert code == 1
    assert "abacus" in text


def test_it_imports_no_framework_and_so_starts_no_ray():
    script = """
        import sys
        from unscathed.harness.cli.doctor import diagnose
        assert diagnose().problems == []
        assert not {"torch", "ray", "megatron", "transformers"} & sys.modules.keys()
    """
    subprocess.run(python(script), check=True)
