"""`check --emulate-cuda` on Megatron, torchtitan and DeepSpeed, as they are published.

`./nox -s e2e` installs each in an environment of its own.
"""

import json
import subprocess
import sys

import pytest

from support.frameworks import EXAMPLES, ROOT
from support.isolation import ISOLATED
from support.jobs import UNSCATHED
from unscathed.comparison import compare_dumps
from unscathed.harness import check_job

AFTER_A_SAVE = "--fault=kill@step=2,point=optimizer_step"
scheduled = pytest.mark.scheduled_only


@pytest.fixture
def check(family, tmp_path):
    def run(name, *flags, more=(), folder=None):
        example = EXAMPLES[name]
        command = [*UNSCATHED, "check", "--json", f"--out={tmp_path / 'run'}", *flags]
        done = subprocess.run(
            [*ISOLATED, *command, *example.arguments, *more],
            capture_output=True,
            text=True,
            env=family.env | example.env,
            cwd=folder or example.folder,
        )
        assert done.returncode in (0, 1, 3), done.stderr
        assert family.alive() == []
        result = json.loads(done.stdout)
        assert result["emulated_cuda"]
        # Else the preloaded run was not faithful, and the job fell back to cold starts.
        assert json.loads((tmp_path / "run/check.json").read_text())["baselines"][:2] == [1, 2]
        return result

    return run


def cause(result):
    assert result["verdict"] == "fail", result["checks"]
    return result["first_divergence"]["part"], result["first_divergence"]["name"]


def test_zero_3_with_a_lost_optimizer_names_the_model_s_parameter(check, tmp_path):
    script = (EXAMPLES["zero3"].folder / "zero.py").read_text()
    load = "engine.load_checkpoint(args.out)"
    (tmp_path / "zero.py").write_text(
        script.replace(load, f"{load}; engine.optimizer.state.clear()")
    )
    assert cause(check("zero3", AFTER_A_SAVE, folder=tmp_path)) == ("optimizer", "0.weight/step")


@scheduled
def test_megatron_without_its_generators_names_one(check):
    result = check("mended-tp", AFTER_A_SAVE, more=["--no-load-rng"])
    assert cause(result) in [("rng", "torch.cuda"), ("rng", "model-parallel-rng")]


@scheduled
def test_torchtitan_without_its_place_in_the_data_names_the_inputs(check):
    more = ["--checkpoint.exclude_from_loading", "dataloader"]
    assert cause(check("torchtitan", AFTER_A_SAVE, more=more))[0] == "inputs"


@scheduled
def test_megatron_s_overwritten_tracker_is_found(check):
    tracker = "--fault=torn_write@step=3,path=latest_checkpointed_iteration.txt"
    result = check("megatron", tracker)
    assert result["verdict"] == "fail"
    assert "under another name" in result["causes"][0]["advice"]


@scheduled
@pytest.mark.parametrize(
    "name", [name for name in EXAMPLES if name.startswith(("mended", "torchtitan", "zero"))]
)
def test_a_trainer_resumes_exactly(check, tmp_path, name):
    result = check(name, AFTER_A_SAVE)
    assert result["verdict"] == "pass", result["checks"]
    if name == "mended-sharded":
        # Their padding differs.
        assert compare_dumps(*(tmp_path / f"run/baseline/{n}/out/iter_0000004" for n in (1, 2)))


@scheduled
def test_a_triton_kernel_is_inconclusive(tmp_path):
    (job := tmp_path / "job.py").write_text(
        "import triton\n@triton.jit\ndef scale(x): pass\nscale[(1,)](1)"
    )
    command = [ROOT / ".nox/env-torchtitan/bin/python", job, "{out}"]
    checked = check_job(command, emulate_cuda=True, out=tmp_path / "run")
    assert checked.result.verdict == "inconclusive"
    assert "Triton kernel scale cannot be emulated" in str(checked)


@scheduled
@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("examples/failures/*.py")), ids=lambda p: p.stem
)
def test_each_failure_of_the_scoreboard_shows_without_unscathed(script, tmp_path):
    own = ROOT / f".nox/env-{script.stem.partition('_')[0]}/bin/python"
    command = [own if own.exists() else sys.executable, script]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert "Shown: " in done.stdout, done.stderr
    assert f"failures/{script.name}" in (ROOT / "docs/scoreboard.md").read_text()
