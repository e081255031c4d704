import json

import pytest

from unscathed.trainer.bugs.catalogue import BUGS

NO_HURRY = "--budget=3000"


@pytest.mark.scheduled_only
def test_the_unmodified_trainer_survives_and_the_coverage_is_told(unscathed, tmp_path):
    process = unscathed("explore", "--mode=dp2", "--plans=3", NO_HURRY, "--out", tmp_path / "run")
    assert process.returncode == 0, process.stderr + process.stdout
    assert "Kinds: collective_error, kill and kill_all" in process.stdout
    assert "faults on a joiner" in process.stdout
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert result["plans_tried"] == sum(family["covered"] for family in result["coverage"]) == 3
    assert json.loads(unscathed("verify", tmp_path / "run", "--json").stdout) == result
    assert "is not empty" in unscathed("explore", "--mode=dp2", "--out", tmp_path / "run").stderr


@pytest.mark.scheduled_only
def test_a_failing_plan_is_shrunk_and_replayed(unscathed, runs):
    process = unscathed("explore", "--mode=dp2", "--bug=heal_without_optimizer", NO_HURRY)
    assert process.returncode == 1
    assert "--fault=kill@step=0,point=before_allreduce,cell=1,rank=0,attempt=0\n" in process.stdout
    found = json.loads((runs / "explore-dp2/result.json").read_text())
    again = json.loads(unscathed("replay", runs / "explore-dp2", "--json").stdout)
    assert again["first_divergence"] == found["first_divergence"]
    assert (found["first_divergence"]["step"], len(again["faults"])) == (1, 1)


def test_a_search_that_tried_no_fault_is_inconclusive(unscathed, runs):
    process = unscathed("explore", "--mode=dp1", "--budget=0.1")
    assert (process.returncode, "Raise --budget" in process.stdout) == (3, True)
    assert "before it had a plan" in unscathed("replay", runs / "explore-dp1").stderr


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("run explore --mode=dp2", "is a command"),
        ("explore --mode=dp1 --bug=heal_without_optimizer", "cannot show in 'dp1'"),
        ("explore --mode=dp2 --budget=0", "above 0"),
    ],
)
def test_a_search_that_could_show_nothing_is_refused(unscathed, arguments, reason):
    process = unscathed(*arguments.split())
    assert (process.returncode, reason in process.stderr) == (2, True)


@pytest.mark.scheduled_only
@pytest.mark.parametrize("name", BUGS)
def test_every_seeded_bug_is_found_with_two_faults_at_most(unscathed, name):
    flags = [f"--mode={BUGS[name].mode}", f"--bug={name}", "--plans=50", NO_HURRY, "--json"]
    result = json.loads(unscathed("explore", *flags).stdout)
    assert result["verdict"] == "fail"
    assert len(result["faults"]) <= 2
