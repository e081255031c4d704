"""`check --fault`: one plan, in the spelling of `run`."""

import shlex

import pytest

from support.checks import PLANTED_JOB, in_ci
from unscathed.core.errors import UsageError
from unscathed.faults import Fault
from unscathed.harness import check_job
from unscathed.harness.inputs.job_file import load_job
from unscathed.harness.search.checking import baselines


def struck(checked):
    return [(fault.kind, fault.step) for fault in checked.result.faults if fault.fired]


@pytest.mark.parametrize(
    "spec",
    in_ci(
        2,
        [
            "kill@step=3",
            "exception@step=3,point=before_commit",
            "torn_write@step=3",
            "kill@step=3,op=rename",
            "exit@step=3,point=step_start",
            "segfault@step=3,point=optimizer_step",
            "preempt@step=3",
            "disk_full@step=3,size=10",
            "hang@step=3",
            "stop@step=3",
            "deadlock@step=3",
        ],
    ),
)
def test_the_fault_strikes_and_a_sound_job_survives_it(check, monkeypatch, spec):
    monkeypatch.setattr(baselines, "_REACTION_S", 0.5)
    checked = check(PLANTED_JOB, faults=[spec])
    assert checked, checked
    assert struck(checked) == [(spec.partition("@")[0], 3)]
    assert checked.result.plans_tried == 1


@pytest.mark.scheduled_only
def test_a_second_fault_strikes_the_resumed_job(check):
    specs = ["kill@step=3", "kill@step=6,point=optimizer_step"]
    checked = check(PLANTED_JOB, "cursor_counts_this_run", faults=specs)
    assert struck(checked) == [("kill", 3), ("kill", 6)]
    assert "after a second resume at step 6" in checked.result.causes[0].message


@pytest.mark.scheduled_only
def test_the_flags_of_a_failure_show_it_again(check):
    found = check(PLANTED_JOB, "pointer_first", families=["torn writes"], plans=1)
    [line] = [line for line in str(found).splitlines() if "As flags: " in line]
    specs = [flag.removeprefix("--fault=") for flag in shlex.split(line.partition(": ")[2])]
    again = check(PLANTED_JOB, "pointer_first", faults=specs)
    assert again.result.causes[0].faults == found.result.causes[0].faults
    assert again.result.causes[0].check == found.result.causes[0].check == "recovered"


@pytest.mark.parametrize(
    ("spec", "words"),
    in_ci(
        1,
        [
            ("torn_write@step=2", "The steps after which it does are: 1, 3, 5, 7 and 9"),
            ("kill@step=10", "Its steps are 0 to 9"),
            ("kill@step=3,rank=1", "a cell has 1 rank"),
            ("kill@step=3,point=evaluation", "have the job call probe.point"),
        ],
    ),
)
def test_a_fault_that_cannot_strike_this_job_is_refused(check, spec, words):
    with pytest.raises(UsageError, match=words):
        check(PLANTED_JOB, faults=[spec])


@pytest.mark.parametrize(
    ("spec", "words"),
    [("kill_supervisor@step=1", "cannot make"), ("kill@step=1,delay=1", "takes no engine, delay")],
)
def test_what_only_a_scenario_can_do_is_refused_before_anything_runs(runs, spec, words):
    with pytest.raises(UsageError, match=words):
        check_job(["true", "{out}"], faults=[spec])
    assert not runs.exists()


def test_a_job_file_may_give_the_plan(tmp_path):
    text = "command: train {out}\nfaults:\n- kill@step=2\n- {kind: torn_write, step: 5}"
    (tmp_path / "job.yaml").write_text(text)
    expected = Fault("kill", step=2), Fault("torn_write", step=5)
    assert load_job(tmp_path / "job.yaml").faults == expected
