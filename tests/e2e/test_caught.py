"""Real runs that must not pass, and must say why."""

import json
import shutil

import pytest

from unscathed.harness import run_scenario


@pytest.fixture(scope="module")
def good_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    assert run_scenario("with_failure", "dp2_pp2", out=folder, steps=4).verdict == "pass"
    return folder


@pytest.fixture
def copy(good_run, tmp_path):
    return shutil.copytree(good_run, tmp_path / "copy")


def test_a_stored_run_passes_again_after_it_is_moved(unscathed, copy):
    stored = (copy / "result.json").read_text()
    assert json.loads(unscathed("verify", copy, "--json").stdout) == json.loads(stored)


def test_one_flipped_bit_in_a_dump(unscathed, copy):
    dump = next(copy.glob("target/phase_b/dumps/step_4/cell1_rank1_*"))
    data = bytearray(dump.read_bytes())
    data[8 + int.from_bytes(data[:8], "little")] ^= 1
    dump.write_bytes(data)
    process = unscathed("verify", copy)
    assert process.returncode == 1
    assert "step 4, cell 1 rank 1: weights decoder.layers.2.input_layernorm" in process.stdout
    assert "does not match its recorded digest" in process.stdout


def test_a_missing_rank(unscathed, copy):
    for path in copy.glob("target/phase_b/events/*"):
        if '"cell":0,"rank":1' in path.read_text():
            path.unlink()
    process = unscathed("verify", copy)
    assert process.returncode == 3
    assert "step 1: cell 0 rank 1 is a member, but left no record" in process.stdout


def test_an_empty_record(unscathed, copy):
    for path in copy.glob("*/*/events/*"):
        path.write_text("")
    process = unscathed("verify", copy)
    assert (process.returncode, "has an empty record" in process.stdout) == (3, True)


def test_a_fault_that_never_struck(unscathed):
    process = unscathed("run", "custom", "--mode=dp2", "--steps=2", "--fault=kill@step=1,attempt=1")
    assert process.returncode == 3
    assert "never struck: that step took only 1 attempt" in process.stdout


def test_a_heal_without_optimizer_state_and_its_replay(unscathed, runs):
    process = unscathed("run", "with_failure", "--mode=dp2", "--bug=heal_without_optimizer")
    assert process.returncode == 1
    assert process.stdout.splitlines()[:5] == [
        "FAIL  with_failure  dp2",
        "  First divergence: step 3, cell 1 rank 0, right after its heal from cell 0",
        "  optimizer  decoder.final_layernorm.weight/exp_avg  is all zeros; 80 more like it",
        "  Equal at that point: weights, scheduler, learning rate, RNG, inputs, gradients, samples",
        f"  Replay: unscathed replay {runs}/with_failure-dp2",
    ]
    again = unscathed("replay", runs / "with_failure-dp2")
    assert again.stdout.splitlines()[:4] == process.stdout.splitlines()[:4]


@pytest.mark.scheduled_only
@pytest.mark.parametrize(
    ("bug", "step", "part", "also_failing"),
    [
        ("heal_without_data_position", 3, "inputs", "samples"),
        ("resume_with_stale_lr", 1, "lr", "metrics"),
    ],
)
def test_other_seeded_bugs(runs, bug, step, part, also_failing):
    result = run_scenario("with_failure", "dp2", bug=bug, steps=4)
    assert (result.first_divergence.step, result.first_divergence.part) == (step, part)
    assert {"state", also_failing} <= {c.name for c in result.checks if c.verdict == "fail"}
