"""What commit 0469d96 stored opens in every later release.

The archive holds what that commit wrote, less the reports, and less the dumps and checkpoints of
the reference trainer. Never write it again with a later release.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.checks import in_ci
from support.jobs import UNSCATHED

CODES = {"pass": 0, "fail": 1}
FOLDERS = [
    "run-pass",
    "run-fail",
    "check-pass",
    "check-fail",
    "scenario-fail",
    "sweep/custom-with_failure-dp2-laptop-1ad7de6599f8",
]


@pytest.fixture
def stored(tmp_path):
    archive = Path(__file__).with_name("0469d96.tar.xz")
    subprocess.run(["tar", "--extract", "--file", archive, "--directory", tmp_path], check=True)
    return tmp_path


@pytest.fixture
def unscathed(stored, runs):
    def run(*arguments, code):
        env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        command = [*UNSCATHED, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=stored, env=env)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    return run


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def finding(result):
    at = result["first_divergence"]
    return result["verdict"], at and (at["step"], at["part"], at["name"])


def what_struck(fault):
    keys = ("kind", "step", "point", "cell", "rank", "attempt", "phase", "fired", "effect")
    return [fault[key] for key in keys], fault["stall_s"] and round(fault["stall_s"], 4)


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_is_judged_as_it_was_and_gets_a_report(unscathed, stored, folder):
    then = result_in(stored / folder)
    now = json.loads(unscathed("verify", folder, "--json", code=CODES[then["verdict"]]))
    assert finding(now) == finding(then)
    assert list(map(what_struck, now["faults"])) == list(map(what_struck, then["faults"]))
    (stored / folder / "report.html").unlink()
    unscathed("report", folder, code=0)
    assert then["verdict"].upper() in (stored / folder / "report.html").read_text()


@pytest.mark.parametrize("folder", in_ci(1, ["check-fail", "check-pass", "scenario-fail"]))
def test_a_folder_is_replayed(unscathed, stored, folder):
    if (path := stored / folder / "check.json").exists():
        check = json.loads(path.read_text())
        check["job"]["folder"] = str(stored)
        path.write_text(json.dumps(check))
    then = result_in(stored / folder)
    now = json.loads(unscathed("replay", folder, "--json", code=CODES[then["verdict"]]))
    assert finding(now) == finding(then)


def test_a_sweep_is_collected(unscathed):
    arguments = "sweep", "collect", "--plan=plan.json", "--any-version", "--json", "sweep"
    counts = json.loads(unscathed(*arguments, code=1))
    assert (counts["passed"], counts["failed"], counts["missing"]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("baseline", "target", "code"),
    [
        ("manifests/baseline.json", "check-pass/baseline/1/out/state.pt", 0),
        ("manifests/baseline.json", "check-fail/target/1/out/state.pt", 1),
        ("manifests/baseline.json", "manifests/diverged.json", 1),
        ("check-fail/target/1/out/state.pt", "manifests/diverged.json", 0),
        ("manifests/folder.json", "check-pass/baseline/2/out", 0),
        ("manifests/run-pass.json", "run-pass", 0),
        ("manifests/run-pass.json", "manifests/run-fail.json", 1),
        ("run-pass/baseline", "run-pass/target", 0),
        ("run-fail/baseline", "run-fail/target", 1),
    ],
)
def test_manifests_and_runs_are_compared(unscathed, baseline, target, code):
    assert unscathed("diff", baseline, target, code=code).startswith("FAIL" if code else "PASS")


def test_a_stored_manifest_equals_a_new_one(unscathed, stored):
    shutil.copy(stored / "check-pass/baseline/1/out/state.pt", stored)
    (stored / "new.json").write_text(unscathed("digest", "state.pt", code=0))
    assert unscathed("diff", "manifests/baseline.json", "new.json", code=0).startswith("PASS")


@pytest.mark.scheduled_only
def test_a_stored_fault_inside_a_save_strikes_the_same_change_again(unscathed, stored):
    check = json.loads((path := stored / "check-pass/check.json").read_text())
    check["job"]["folder"] = str(stored)
    path.write_text(json.dumps(check))
    number, [trigger] = next(
        (number, plan["triggers"])
        for number, plan in enumerate(check["plans"], 1)
        if plan["triggers"][0]["op"]
    )
    (stored / f"check-pass/target/{number}").mkdir(exist_ok=True)
    now = json.loads(unscathed("replay", f"check-pass/target/{number}", "--json", code=0))
    [fault] = now["faults"]
    assert (fault["fired"], fault["op"], fault["path"]) == (True, trigger["op"], trigger["path"])
