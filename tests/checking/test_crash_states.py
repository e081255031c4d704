"""A plan that starts from a recorded state must see what a live crash would have left."""

import json
import os

import pytest

from support.checks import SAVING_JOB
from unscathed.execution.guarding.storage.snapshots import restore_snapshot, take_snapshot


def starts_of(plan):
    return sorted(path.name for path in plan.glob("logs/replica-*.log"))


def test_only_the_recovery_is_run_and_equal_states_are_tried_once(check):
    families = ["kills after a save", "kills inside a save"]
    checked = check(SAVING_JOB, "one_file", families=families)
    assert checked, checked
    live, *recorded = sorted((checked.folder / "target").iterdir(), key=lambda plan: int(plan.name))
    assert len(starts_of(live)) == 2
    assert [starts_of(plan) for plan in recorded] == [["replica-0-start-2.log"]] * len(recorded)
    assert len(recorded) > 4
    # A kill before a save's first change leaves what a kill after the last save does.
    assert json.loads((checked.folder / "check.json").read_text())["equal_states"] == 2
    assert not (checked.folder / "recording").exists()


@pytest.mark.scheduled_only
def test_a_recorded_torn_write_leaves_the_bytes_that_a_live_one_does(check):
    job = SAVING_JOB, "one_file", "in_place"
    recorded = check(*job, families=["torn writes"], plans=1)
    live = check(*job, faults=recorded.result.causes[0].specs)
    [recorded_file, live_file] = (
        (checked.folder / checked.result.causes[0].folder / "out" / "ck.pt").read_bytes()
        for checked in (recorded, live)
    )
    assert len(starts_of(live.folder / "target" / "1")) == 2
    assert recorded_file == live_file != b""


def test_a_tracker_may_hold_the_whole_path_of_its_checkpoint(check):
    absolute = SAVING_JOB.read_text().replace("write_text(name)", "write_text(str(out / name))")
    checked = check(absolute, "no_fallback", families=["kills after a save"], plans=2)
    assert checked, checked
    assert len(starts_of(checked.folder / "target" / "2")) == 1


def test_a_job_that_leaves_files_outside_is_run_live(check, tmp_path):
    prepared = f"""
if not (out / "latest").exists():
    Path({str(tmp_path / "run-id")!r}).write_text("1")
Path({str(tmp_path / "run-id")!r}).read_text()
load()
try:"""
    job = SAVING_JOB.read_text().replace("load()\ntry:", prepared)
    checked = check(job, families=["kills after a save"], plans=2)
    assert checked, checked
    assert len(starts_of(checked.folder / "target" / "2")) == 2


def test_a_restored_folder_has_the_links_and_the_order_in_time(tmp_path):
    out, copies, again = (tmp_path / name for name in ("out", "copies", "again"))
    for folder in (out / "b", copies, again):
        folder.mkdir(parents=True)
    (older := out / "b" / "older").write_bytes(b"1")
    (out / "b" / "twin").hardlink_to(older)
    (out / "link").symlink_to("b/older")
    (newer := out / "a").write_bytes(b"2")
    while newer.stat().st_ctime_ns <= older.stat().st_ctime_ns + 20_000_000:
        os.utime(newer)
    restore_snapshot(take_snapshot(str(out), str(copies)), str(copies), str(again))
    assert (again / "link").readlink() == (out / "link").readlink()
    assert (again / "b" / "twin").samefile(again / "b" / "older")
    assert (again / "a").stat().st_mtime_ns == newer.stat().st_mtime_ns
    assert (again / "a").stat().st_ctime_ns > (again / "b" / "older").stat().st_ctime_ns
