"""`unscathed check` on the examples, with the real frameworks."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import torch

from support.checks import EXAMPLES
from support.isolation import ISOLATED
from support.jobs import UNSCATHED

BIN = Path(sys.executable).parent


def torchrun(ranks, *arguments):
    return [BIN / "torchrun", f"--nproc-per-node={ranks}", "--master-port={port}", *arguments]


@pytest.fixture
def check(family, tmp_path):
    def run(plans, *command, verdict="pass", job=None):
        flags = ["check", "--json", f"--out={tmp_path / 'run'}"]
        flags += [
            f"--plans={plans}",
            *([f"--job={job}"] if job else ["--", *command, "--out={out}"]),
        ]
        env = {**family.env, "GLOO_SOCKET_IFNAME": "lo", "PATH": f"{BIN}:{family.env['PATH']}"}
        done = subprocess.run(
            [*ISOLATED, *UNSCATHED, *flags], capture_output=True, text=True, env=env, cwd=EXAMPLES
        )
        assert done.returncode == {"pass": 0, "fail": 1, "inconclusive": 3}[verdict], (
            done.stderr + done.stdout
        )
        assert family.alive() == []
        # Else the preloaded run was not faithful, and the job fell back to cold starts.
        assert not (tmp_path / "run/baseline/3").exists()
        return json.loads(done.stdout)

    return run


def edited(tmp_path, name, old, new):
    text = (EXAMPLES / name).read_text()
    assert old in text
    (tmp_path / name).write_text(text.replace(old, new))
    return tmp_path / name


def test_a_plain_loop_in_an_environment_without_unscathed(check, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    [theirs] = (tmp_path / "env").glob("lib/*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "unscathed" not in path.name and not path.name.startswith(("numpy", "__pycache__")):
            (theirs / path.name).symlink_to(path)
    assert subprocess.run([python, "-c", "import unscathed"], capture_output=True).returncode
    assert check(1, python, "plain_loop.py")["plans_tried"] == 1

    subprocess.run([python, EXAMPLES / "plain_loop.py", "--out", tmp_path], check=True)
    alone = torch.load(tmp_path / "checkpoint.pt")
    for baseline in (tmp_path / "run/baseline").iterdir():
        observed = torch.load(baseline / "out/checkpoint.pt")
        for part in ("model", "rng"):
            torch.testing.assert_close(observed[part], alone[part], rtol=0, atol=0)


@pytest.mark.scheduled_only
def test_a_failure_is_judged_again_and_replayed(check, unscathed, tmp_path):
    script = edited(tmp_path, "plain_loop.py", ', "scheduler": scheduler}', "}")
    result = check(1, sys.executable, script, verdict="fail")
    assert result["first_divergence"]["part"] == "scheduler"
    assert result["faults"][0]["fired"]
    assert "<failure" in (tmp_path / "run/junit.xml").read_text()
    assert json.loads(unscathed("verify", tmp_path / "run", "--json").stdout) == result
    smallest = tmp_path / f"run/target/{result['causes'][0]['plan']}"
    again = json.loads(unscathed("replay", smallest, "--json").stdout)
    assert again["plans_tried"] == 1
    # The phase is the plan's number.
    assert again["first_divergence"] == {**result["first_divergence"], "phase": "1"}


@pytest.mark.scheduled_only
def test_ddp_is_restarted_by_torchrun_and_is_equal_in_bits_on_three_ranks(check, tmp_path):
    result = check(3, *torchrun(3, "--max-restarts=2", "ddp.py"))
    assert "summed in the order of the ranks" in " ".join(result["notes"])
    assert len(json.loads((tmp_path / "run/target/2/trial.json").read_text())["launches"]) == 1


@pytest.mark.scheduled_only
def test_rank_0_s_generator_on_every_rank_is_named(check, tmp_path):
    script = edited(tmp_path, "ddp.py", '["rngs"][rank]', '["rngs"][0]')
    at = check(1, *torchrun(2, script), verdict="fail")["first_divergence"]
    assert (at["part"], at["rank"], at["step"]) == ("rng", 1, 3)


@pytest.mark.scheduled_only
def test_rounding_hides_no_generator_that_is_drawn_from_later(check, tmp_path):
    draw = "labels = labels.roll(shift.randrange(8) if step % 3 == 2 else 0)\n    "
    script = edited(tmp_path, "ddp.py", "optimizer.zero_grad()", draw + "optimizer.zero_grad()")
    seeded = "import random\nshift = random.Random(1)\nfirst_step = 0"
    script.write_text(script.read_text().replace("first_step = 0", seeded))
    at = check(1, *torchrun(3, script), verdict="fail")["first_divergence"]
    assert (at["part"], at["name"]) == ("rng", "shift")


@pytest.mark.scheduled_only
def test_a_bug_no_larger_than_rounding_is_found_on_three_ranks(check, tmp_path):
    nudge = "model[0].bias.grad *= 1 + 2e-7 * bool(first_step)\n    "
    script = edited(tmp_path, "ddp.py", "optimizer.step()", nudge + "optimizer.step()")
    assert check(1, *torchrun(3, script), verdict="fail")["first_divergence"]["step"] == 3


@pytest.mark.scheduled_only
@pytest.mark.parametrize(
    ("hook", "verdict"),
    [
        ("register_comm_hook(None, default_hooks.fp16_compress_hook)", "pass"),
        ("_register_builtin_comm_hook(dist.BuiltinCommHookType.ALLREDUCE)", "inconclusive"),
    ],
)
def test_a_hook_of_the_job_s_own_sums_in_order_or_is_inconclusive(check, tmp_path, hook, verdict):
    lines = (
        f"from torch.distributed.algorithms.ddp_comm_hooks import default_hooks\nparallel.{hook}"
    )
    script = edited(tmp_path, "ddp.py", "first_step = 0", f"{lines}\nfirst_step = 0")
    assert check(1, *torchrun(3, script), verdict=verdict)["verdict"] == verdict


@pytest.mark.scheduled_only
def test_rounding_hides_no_bug_that_comes_after_it(check, tmp_path):
    warm_up = 'optimizer.param_groups[0]["lr"] = 0.01 * (1 + (step > first_step + 1))\n    '
    script = edited(tmp_path, "ddp.py", "optimizer.step()", warm_up + "optimizer.step()")
    assert check(1, *torchrun(3, script), verdict="fail")["first_divergence"]["part"] == "lr"


@pytest.mark.scheduled_only
def test_fsdp2_with_distributed_checkpointing(check):
    assert check(3, *torchrun(2, "fsdp.py"))["plans_tried"] == 3


@pytest.mark.scheduled_only
def test_the_transformers_trainer(check):
    assert check(4, sys.executable, "transformers_trainer.py")["plans_tried"] == 4


@pytest.mark.scheduled_only
def test_the_transformers_trainer_crashes_on_an_unfinished_checkpoint(check):
    result = check(3, sys.executable, "transformers_trainer.py", "--trust-newest", verdict="fail")
    assert "trainer_state.json" in result["causes"][0]["message"]


@pytest.mark.scheduled_only
def test_lightning(check):
    assert check(4, sys.executable, "lightning_fit.py")["plans_tried"] == 4


@pytest.mark.scheduled_only
def test_lightning_repeats_batches_in_mid_epoch(check):
    result = check(1, sys.executable, "lightning_fit.py", "--mid-epoch", verdict="fail")
    assert result["first_divergence"]["part"] == "inputs"


@pytest.mark.scheduled_only
def test_torchft_heals_live(check):
    assert check(1, job="torchft.yaml")["contract"] == "lossy"


@pytest.mark.scheduled_only
def test_a_torchft_heal_without_the_optimizer_is_named(check, tmp_path):
    # Only after a restart, since a replica that merely starts late heals as well.
    buggy = edited(tmp_path, "torchft_replica.py", "optimizer.load_state_dict(", "(")
    commands = f"python {EXAMPLES}/torchft_replica.py\nrestart_command: python {buggy}"
    job = edited(tmp_path, "torchft.yaml", "python torchft_replica.py", commands)
    assert check(1, job=job, verdict="fail")["first_divergence"]["part"] == "optimizer"
