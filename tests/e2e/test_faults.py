"""The reference trainer under each kind of fault."""

import json

import pytest

from support.jobs import events
from support.presets import TEXT_PRESETS
from unscathed.core.faults.kinds import SEARCHED_KINDS
from unscathed.harness import run_scenario

later = pytest.mark.scheduled_only


@pytest.mark.scheduled_only
def test_it_comes_through_every_kind(passes, tmp_path):
    plan = [
        {"at_rollout": 0, "action": "crash_before_allreduce", "cell_index": -1},
        {"at_rollout": 0, "action": "stop_cell_at_end", "cell_index": -1},
        {"at_rollout": 0, "action": "start_cell_at_end", "cell_index": -1},
        *["collective_error@step=2", "slow@step=2,steps=1,stage=forward", "torn_write@step=3"],
        *["exception@step=4,point=backward", "preempt@step=5,point=heal_receive"],
        *["kill_all@step=7", "stop@step=8,wake=true", "kill_supervisor@step=10"],
        *["hang@step=11,cell=0", "deadlock@step=13,point=in_allreduce", "disk_full@step=15"],
        *["kill@step=16,delay=random", "segfault@step=20,cell=0", "disk_full@step=21"],
    ]
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    faults = passes("custom", "dp2", "--steps=22", "--plan", tmp_path / "plan.json")["faults"]
    assert {fault["kind"] for fault in faults} >= {kind.name for kind in SEARCHED_KINDS}
    effects = {fault["kind"]: fault["effect"] for fault in faults}
    assert (effects["stop"], effects["disk_full"]) == (
        "it woke after its eviction",
        "a write was refused",
    )
    record = tmp_path / "run/target/phase_a"
    assert [event["step"] for event in events(record, "resumed")] == [0, 2, 6, 10]
    assert {17, 22} <= {event["step"] for event in events(record, "saved")}
    silent = [e["step"] for e in events(record, "shrink") if "no progress" in e["reason"]]
    assert silent == [8, 11, 13]


@pytest.mark.parametrize(
    ("fault", "step", "words"),
    [
        ("bitflip@step=1,point=forward", 1, "during the step"),
        pytest.param("bitflip@step=1", 2, "differs in 1 of", marks=later),
        ("nan@step=1,point=forward", 1, "is nan"),
        pytest.param("nan@step=1,point=step_end", 2, "is nan", marks=later),
        pytest.param("bitflip@step=0,point=step_start", 0, "differs in 1 of", marks=later),
    ],
)
def test_a_corrupted_weight_is_located(runs, fault, step, words):
    result = run_scenario("custom", "dp2_pp2", faults=[f"{fault},cell=0,rank=1"], steps=3)
    at = result.first_divergence
    assert (result.verdict, at.step, at.cell, at.rank, at.part) == ("fail", step, 0, 1, "weights")
    assert result.faults[0].effect.startswith(at.name)
    assert words in at.description


@pytest.mark.scheduled_only
def test_a_short_soak_reports_stalls_and_goodput(unscathed):
    process = unscathed("run", "random", "--mode=dp2", "--steps=10")
    assert process.returncode == 0, process.stdout
    assert "stalled" in process.stdout
    assert "Goodput: " in process.stdout


@later
@pytest.mark.parametrize("mode", ["dp1", *TEXT_PRESETS, "dp2_cp2_real_rollout"])
def test_a_soak(passes, mode):
    result = passes("random", mode)
    assert len(result["faults"]) > 10
    assert 0 < result["goodput"] < 1
