"""Each kind of fault really strikes, and a sound job survives it."""

import json

import pytest

from support.checks import SAVING_JOB, TWO_RANKS, in_ci
from unscathed.core.faults.kinds import DEFAULT_KINDS, OFFERED_KINDS


def logs_of(checked):
    plan = checked.folder / "target" / "1"
    return [path.read_text() for path in sorted(plan.glob("logs/replica-*.log"))]


def launches_of(checked):
    trial = json.loads((checked.folder / "target" / "1" / "trial.json").read_text())
    return [f"{launch['outcome']} {launch['message']}".strip() for launch in trial["launches"]]


KILLED, BLOCKED = "struck was killed by SIGKILL", "blocked"
FAILED, FINISHED = "struck exited with code 1", "finished exited with code 0"
# A fault, how the first start ends, and what the job prints in that start or the next.
STRIKES = {
    "kill": ("kill@step=4", KILLED, ""),
    "preempt": ("preempt@step=4", "struck was killed by SIGTERM", ""),
    "interrupt": ("interrupt@step=4", "struck was killed by SIGINT", "met KeyboardInterrupt"),
    "exception": ("exception@step=4", FAILED, "met RuntimeError('unscathed raised"),
    "out_of_memory": ("out_of_memory@step=4,point=step_start", FINISHED, "met OutOfMemoryError"),
    "hang": ("hang@step=4", BLOCKED, ""),
    "stop": ("stop@step=4", BLOCKED, ""),
    "nan": ("nan@step=4,point=step_start", FINISHED, "met NaN"),
    "torn_write": ("torn_write@step=3", KILLED, ""),
    "disk_full": ("disk_full@step=3,path=latest.draft", FAILED, "met OSError(28, 'No space left"),
    "io_error": ("io_error@step=3,path=latest.draft", FAILED, "met OSError(5, 'Input/output"),
    "slow_write": ("slow_write@step=3", KILLED, ""),
    "damage": ("damage@step=4", "struck", "in ck-4.pt"),
    "power_loss": ("power_loss@step=4", "struck", ""),
}


def test_every_kind_is_tested_here():
    assert {*STRIKES, "late_file"} == set(OFFERED_KINDS)
    assert set(OFFERED_KINDS) - set(DEFAULT_KINDS) == {"nan", "damage", "late_file", "power_loss"}


@pytest.mark.parametrize(("fault", "ending", "printed"), in_ci(6, STRIKES))
def test_it_strikes_and_a_sound_job_survives(check, fault, ending, printed):
    checked = check(SAVING_JOB, "syncs", faults=[fault])
    assert checked, checked
    assert launches_of(checked)[0] == ending
    assert printed in "".join(logs_of(checked))


def test_a_read_fails_in_the_resume_and_the_restart_after_that_is_right(check):
    checked = check(
        SAVING_JOB, faults=["kill@step=4", "io_error@updates=0,op=read,nth=0,path=latest"]
    )
    assert checked, checked
    assert launches_of(checked) == [KILLED, FAILED, FINISHED]
    assert "met OSError(5" in logs_of(checked)[1]


def test_a_resume_that_cannot_read_the_newest_checkpoint_may_take_an_older_one(check):
    checked = check(SAVING_JOB, faults=["io_error@step=4,op=read,nth=1,path=ck-4.pt"])
    assert checked, checked
    assert "in ck-4.pt" in logs_of(checked)[1]


@pytest.mark.scheduled_only
def test_a_late_file_is_missing_from_one_ranks_listing_and_then_appears(check):
    watcher = TWO_RANKS.read_text().replace(
        "newest = [",
        """
if any(out.glob("ck-*")):
    print("rank", rank, "lists it:", "latest" in os.listdir(out), flush=True)
    while not (out / "latest").exists():
        pass
newest = [""",
    )
    checked = check(watcher, "each_rank_decides", faults=["late_file@step=4,rank=1,path=latest"])
    assert checked, checked
    assert "rank 0 lists it: True" in logs_of(checked)[1]
    assert "rank 1 lists it: False" in logs_of(checked)[1]


def test_a_kind_with_nothing_to_strike_is_no_pass(check):
    checked = check(SAVING_JOB, kinds=["late_file", "hang"])
    assert checked.result.verdict == "inconclusive"
    assert "late_file found nothing to strike" in str(checked).lower()


def test_only_the_named_kinds_are_tried(check):
    checked = check(SAVING_JOB, kinds=["out_of_memory"])
    assert checked, checked
    assert [family.family for family in checked.result.coverage] == ["memory errors"]


@pytest.mark.scheduled_only
@pytest.mark.parametrize("writer", ["inline", "thread", "fork", "cp", "mmap"])
def test_a_sound_job_survives_all_kinds(check, writer):
    checked = check(SAVING_JOB, "syncs", writer, kinds=["all"])
    assert checked, checked
    assert "This job has nothing for late_file to strike." in checked.result.notes


@pytest.mark.scheduled_only
def test_two_sound_ranks_survive_the_default_kinds_and_late_files(check):
    checked = check(TWO_RANKS, kinds=[*DEFAULT_KINDS, "late_file"])
    assert checked, checked
