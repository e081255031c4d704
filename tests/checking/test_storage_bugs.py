"""Bugs in how a job saves and resumes. Each fails for its own reason, and says what to change."""

import pytest

from support.checks import SAVING_JOB, TWO_RANKS, in_ci

CRASHED, LOST = "the resume crashed", "lost work"
RENAME = "under another name, then rename"
# What is planted, the family that finds it, the reason, and the advice.
BUGS = {
    "a forked writer": ("fork one_file in_place", "torn writes", CRASHED, RENAME),
    "cp": ("cp one_file in_place", "torn writes", CRASHED, RENAME),
    "mmap": ("mmap one_file in_place", "torn writes", "", RENAME),
    "a thread that prunes first": ("thread prunes_first", "kills inside a save", CRASHED, "Remove"),
    "live state": ("thread live_state", "slow writes", "", "Copy all the state"),
    "saves that overlap": ("thread overlapping", "slow writes", LOST, "Wait for the last save"),
    "a failed read": ("starts_anew_on_error", "read errors", LOST, "when a read fails"),
    "no fallback": ("no_fallback", "damaged checkpoints", CRASHED, "fall back"),
    "a folder that is not synced": ("syncs_files", "power losses", LOST, "fsync"),
    "a resume that writes": ("resume_rewrites", "torn writes in a resume", "", "a resume leave"),
    "a save on an error": ("saves_on_error", "exceptions", "resume at step", "between steps"),
    "a retry": ("retries_on_less", "memory errors", "went on from step", "Have a retry start over"),
    "a short write": ("one_file ignores_the_count", "full disks", CRASHED, "failed write"),
    "a retry of the backward pass": ("keeps_gradients", "memory errors", "", "a retry start over"),
    "a fresh start after damage": ("keeps_one starts_over", "damaged checkpoints", LOST, "Keep an"),
    "a NaN": ("ignores_nan", "NaNs", "", "not finite"),
    "a thread": ("thread one_file in_place", "torn writes", CRASHED, RENAME),
    "an error that is ignored": ("one_file ignores_errors", "full disks", CRASHED, "failed write"),
    "a failed write": ("one_file ignores_errors", "write errors", CRASHED, "failed write"),
    "a save on Ctrl-C": ("saves_on_error", "interrupts", "resume at step", "between steps"),
    "nothing to fall back on": ("keeps_one", "damaged checkpoints", CRASHED, "Keep an older"),
    "files that are not synced": ("", "power losses", "", "fsync"),
}
NAMED_ONLY = {"damaged checkpoints": "damage", "power losses": "power_loss", "NaNs": "nan"}


def assert_found(checked, reason, advice):
    assert checked.result.verdict == "fail", checked
    causes = checked.result.causes
    assert any(reason in cause.message and advice in cause.advice for cause in causes), checked
    assert f"What to change: {causes[0].advice}" in str(checked)


@pytest.mark.parametrize(("planted", "family", "reason", "advice"), in_ci(9, BUGS))
def test_a_bug_is_found(check, planted, family, reason, advice):
    kinds = [NAMED_ONLY[family]] if family in NAMED_ONLY else []
    checked = check(SAVING_JOB, *planted.split(), families=[family], kinds=kinds, plans=4)
    assert_found(checked, reason, advice)


@pytest.mark.parametrize("writer", in_ci(1, ["fork", "thread", "cp", "mmap"]))
def test_a_sound_save_passes_whoever_writes_it(check, writer):
    checked = check(SAVING_JOB, writer, families=["torn writes", "full disks"], plans=4)
    assert checked, checked
    assert "never struck" not in str(checked)


@pytest.mark.parametrize("how", in_ci(1, ["hastily", "soundly"]))
def test_the_save_that_answers_a_signal_is_torn_too(check, how):
    checked = check(SAVING_JOB, "one_file", "saves_again", how, families=["interrupts"])
    covered = {family.family: family.covered for family in checked.result.coverage}
    assert covered["interrupts with a kill in their save"] == 1
    if how == "soundly":
        assert checked, checked
    else:
        assert_found(checked, CRASHED, "On a signal or an error too")


ON_ONE_RANK = {
    "late file": ("each_rank_decides", "late_file@step=4,rank=1", "", "Let one rank choose"),
    "full disk": ("one_rank_fails_alone", "disk_full@step=2,rank=1", CRASHED, "on every rank"),
    "slow write": ("no_barrier", "slow_write@step=2,rank=1,cut=true", "ck-3-1.pt", "every file"),
    "SIGTERM": (
        *("each_rank_stops_alone", "preempt@step=4,point=step_start,rank=1,ranks=one"),
        *("not when rank 1 gets it first", "All-reduce the request to stop"),
    ),
}


@pytest.mark.parametrize(("planted", "fault", "reason", "advice"), in_ci(1, ON_ONE_RANK))
def test_a_fault_on_one_rank_alone(check, planted, fault, reason, advice):
    assert_found(check(TWO_RANKS, planted, faults=[fault]), reason, advice)


def test_a_write_that_no_call_shows_is_no_pass(check):
    # splice(2) stands in for io_uring, which many containers forbid.
    spliced = SAVING_JOB.read_text().replace(
        "def sync(path):",
        """
def through_cp(state, path):
    source, sink = os.pipe()
    size = os.write(sink, as_bytes(state))
    with open(path, "wb") as file:
        os.splice(source, file.fileno(), size)


def sync(path):""",
    )
    checked = check(spliced, "cp", plans=1)
    assert checked.result.verdict == "inconclusive", checked
    assert "ck-#.pt is written past the calls that we see" in str(checked)
