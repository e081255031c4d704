import json

import pytest

from support.jobs import check_named

pytestmark = pytest.mark.scheduled_only


@pytest.mark.parametrize(
    ("mode", "sizes"),
    [
        ("dp1", "1 cell, then 2 cells, then 1 cell"),
        ("dp2", "2 cells, then 3 cells, then 2 cells"),
        ("dp3", "3 cells, then 4 cells, then 3 cells"),
        ("dp2_tp2", "2 cells, then 3 cells, then 2 cells"),
    ],
)
def test_a_job_that_grows_and_shrinks_keeps_its_bits(passes, mode, sizes):
    result = passes("resize", mode)
    assert (result["mode"], result["contract"]) == (mode, "exact")
    assert check_named(result, "fired")["message"].endswith(f"the target trained on {sizes}")


@pytest.mark.parametrize(
    ("bug", "step", "cell"), [("heal_without_optimizer", 2, 2), ("resume_without_variance", 4, 0)]
)
def test_a_bug_in_either_change_of_size_is_named(unscathed, runs, bug, step, cell):
    process = unscathed("run", "resize", "--mode=dp2", f"--bug={bug}")
    assert process.returncode == 1
    at = json.loads((runs / "resize-dp2/result.json").read_text())["first_divergence"]
    assert (at["step"], at["cell"], at["part"]) == (step, cell, "optimizer")
