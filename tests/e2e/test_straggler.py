import json
import shutil
import subprocess
import sys

import pytest

from support import profiled_job
from support.jobs import check_named
from support.presets import TEXT_PRESETS
from unscathed.profiler import analyse


@pytest.mark.parametrize(
    ("kind", "culprit"),
    [
        ("ddp", (1, 0)),
        pytest.param("megatron", (1, 1), marks=pytest.mark.scheduled_only),
        pytest.param("by_hand", (1, 0), marks=pytest.mark.scheduled_only),
        pytest.param("dtensor", (1, 0), marks=pytest.mark.scheduled_only),
    ],
)
def test_a_job_of_ones_own_is_unchanged_and_its_waiting_is_not_taken_for_work(
    kind, culprit, tmp_path
):
    subprocess.run([sys.executable, profiled_job.__file__, kind, tmp_path / "timings"], check=True)
    analysis = analyse(tmp_path / "timings")
    assert [(s.cell, s.rank, s.stage) for s in analysis.stragglers] == [(*culprit, "backward")]
    assert analysis.steps >= profiled_job.STEPS - 1
    least = min(analysis.ranks, key=lambda rank: rank.seconds["waiting"])
    assert (least.cell, least.rank) == culprit
    if kind == "megatron":
        assert all(least.seconds[stage] > 0 for stage in ("data", "forward", "attention"))


def test_the_scenario_passes_only_on_the_slowed_rank_and_stage(passes, unscathed, tmp_path):
    fault = "slow@stage=forward,cell=0,factor=3"
    result = passes("straggler", "dp2", "--fault", fault, "--steps", 24)
    assert "named cell 0 rank 0: forward takes" in check_named(result, "straggler")["message"]

    run = tmp_path / "run"
    plan = (run / "plan.json").read_text()
    (run / "plan.json").unlink()
    found = json.loads(unscathed("stragglers", run, "--json").stdout)["stragglers"]
    assert [(one["cell"], one["stage"], one["cause"]) for one in found] == [
        (0, "forward", "compute")
    ]

    (run / "plan.json").write_text(plan.replace('"point": "forward"', '"point": "backward"'))
    verified = unscathed("verify", run)
    assert verified.returncode == 1
    assert "No fault accounts for this finding: cell 0 rank 0: forward" in verified.stdout
    shutil.rmtree(run / "target/phase_a/events")
    assert unscathed("verify", run).returncode == 3


@pytest.mark.scheduled_only
@pytest.mark.parametrize("mode", [*TEXT_PRESETS, "dp5"])
def test_every_layout_names_one_rank_of_its_cell(passes, mode):
    assert check_named(passes("straggler", mode), "straggler")["verdict"] == "pass"
