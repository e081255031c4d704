"""Jobs that resume by a flag, save in a fixed folder, or are too long to finish."""

import shutil
import subprocess
import sys

import pytest

from support.small_job import small_job
from unscathed.core.errors import UsageError
from unscathed.core.record.search import Job, Replica
from unscathed.execution.jobs.latest import SavedNames, restart_arguments
from unscathed.harness import check_job
from unscathed.harness.search.checking.describing import with_options
from unscathed.harness.search.checking.replaying import _in_this_checkout

nightly = pytest.mark.scheduled_only

BY_A_FLAG = small_job(
    setup="""
    options = ["--resume"]
    if arguments:
        saved = torch.load(arguments[1])
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first = saved["step"]
    """,
    save='write(state, out / f"step_{step + 1}.pt"); (out / "zlog.txt").write_text("saved")',
)


def test_a_restart_command_gets_the_newest_checkpoint_and_waits_for_the_first(check):
    faults = ["kill@step=1,op=rename", "kill@step=5"]
    checked = check(BY_A_FLAG, restart=["--resume", "{latest}"], faults=faults)
    assert checked, checked
    assert "no finished save was lost" in str(checked)


@nightly
def test_a_job_that_never_resumes_is_shown_the_flag_to_add(check):
    [cause] = check(BY_A_FLAG, faults=["kill@step=3"]).result.causes
    assert cause.advice.endswith(".py {out} --resume {latest}'")


@pytest.mark.parametrize(
    ("word", "newest"),
    [
        ("{latest}", "run/step_10"),
        ("{latest:run/step_*/model.pt}", "run/step_10/model.pt"),
        ("{latest:*.txt}", "zlog.txt"),
        ("{latest:*.ckpt}", None),
    ],
)
def test_latest_goes_by_natural_order_and_passes_over_drafts(tmp_path, word, newest):
    for name in ("run/step_9/model.pt", "run/step_10/model.pt", "run/tmp_11/model.pt", "zbest.pt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\x80\0")
    (tmp_path / "zlog.txt").write_text("step 10\n")
    names = SavedNames({"run/step_#/model.pt"}, {"run/tmp_#/model.pt"}, {"zbest.pt"})
    found = restart_arguments([f"--from={word}"], tmp_path, names)
    assert found == (newest and [f"--from={tmp_path / newest}"])


@pytest.mark.parametrize(
    ("script", "option"),
    [
        ('add_argument("--load-data"); add_argument("--resume_from")', "--resume_from {latest}"),
        ("add_argument('--resume', action='store_true')", "--resume"),
        ("if cfg.train.resume: pass", "train.resume={latest}"),
    ],
)
def test_the_option_to_resume_by_is_read_from_the_script(tmp_path, script, option):
    (tmp_path / "train.py").write_text(script)
    job = Job(replicas=[Replica(command=("python", "train.py"))], folder=str(tmp_path))
    assert with_options(job, {}).resume_option == option


@pytest.mark.parametrize("is_there", [False, pytest.param(True, marks=nightly)])
def test_a_fixed_folder_is_used_and_left_as_it_was(check, tmp_path, is_there):
    fixed = tmp_path / "a" / "checkpoints"
    if is_there:
        fixed.mkdir(parents=True)
    job = small_job(prepare=f"out = Path({str(fixed)!r}); out.mkdir(exist_ok=True)")
    checked = check(job, dir=str(fixed), plans=2)
    assert checked, checked
    assert list(tmp_path.glob("a/**/*")) == [fixed] * is_there
    assert fixed.parent.exists() == is_there


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dir": "full"}, "is not an empty folder"),
        ({"dir": "runs"}, "The evidence would lie in --dir"),
        ({"restart": "python train.py --resume {latest}"}, "could write somewhere else"),
        ({"restart": "python train.py --out {out} --resume {latest:../*}"}, "pattern within"),
        ({"restart": "python train.py --out {out} > log"}, "no shell reads this"),
        ({"steps": 1}, "--steps is 1"),
        ({"allow": "("}, "no regular expression"),
        ({"jobs": -1}, "--jobs is -1"),
        ({"verify": "absent-program {out}"}, "no such executable"),
        ({"ranks": "2,1"}, "go together"),
        ({"ranks": "2,x"}, "as in 2,1,4"),
        ({"nodes": 0}, "The number of nodes is 0"),
        ({"backend": "slurm"}, "Add --nodes N"),
        ({"kinds": "partition"}, "needs two nodes or more"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, runs, options, words):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "model.pt").write_text("the user's")
    with pytest.raises(UsageError, match=words):
        check_job(["python", "train.py", "--out", "{out}"], cwd=tmp_path, **options)
    assert (tmp_path / "full" / "model.pt").read_text() == "the user's"


ENDLESS = "steps = 10**9"


def test_the_first_steps_of_an_endless_job_are_judged(check):
    checked = check(small_job(setup=ENDLESS), steps=7, plans=2)
    assert checked, checked
    assert "(the first 7 steps)" in str(checked).split("\n")[0]
    assert "7 steps on 1 rank" in str(checked)


@nightly
def test_an_endless_job_that_loses_its_optimizer_fails_and_ends(check):
    checked = check(small_job(setup=ENDLESS, resumed="optimizer.state.clear()"), steps=7, plans=1)
    assert checked.result.first_divergence.part == "optimizer", checked


OWN_TEST = (
    sys.executable,
    "-c",
    "import os, sys; a, b = map(os.listdir, sys.argv[1:]); assert len(a) == len(b), a",
    "{out}",
    "{baseline}",
)


def test_the_users_own_test_fails_a_plan(check):
    job = small_job(resumed="(out / 'leftover').mkdir()")
    [cause] = check(job, faults=["kill@step=3"], verify=OWN_TEST).result.causes
    assert (cause.check, "leftover" in cause.message) == ("verify", True)


@nightly
def test_the_users_own_test_must_pass_with_no_fault(check):
    assert "your own test passed" in str(check(small_job(), plans=1, verify=OWN_TEST))
    checked = check(small_job(), plans=1, verify=("false",))
    assert checked.result.verdict == "inconclusive"
    assert "with no fault, your own test exited with code 1" in str(checked).lower()


def test_a_job_moves_to_the_checkout_in_which_it_is_replayed(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "jobs").mkdir()
    monkeypatch.chdir(tmp_path)
    command = "/runner/tools/python", "/runner/work/jobs/train.py", "{out}"
    stored = {"folder": "/runner/work/jobs", "folder_in_checkout": "jobs"}
    job = _in_this_checkout(Job(replicas=[Replica(command=command)], **stored))
    assert job.folder == str(tmp_path / "jobs")
    assert job.replicas[0].command == ("python", str(tmp_path / "jobs/train.py"), "{out}")


@nightly
def test_evidence_from_pytest_replays_in_another_checkout_with_its_fix(tmp_path, monkeypatch):
    (first := tmp_path / "first" / ".git").mkdir(parents=True)
    job = small_job(resumed="if os.environ['MODE'] == 'lose': optimizer.state.clear()")
    (first.parent / "train.py").write_text(job)
    (first.parent / "test_job.py").write_text(
        "import sys\ndef test_it(check_job):\n"
        "    check_job([sys.executable, 'train.py', '{out}'], env={'MODE': 'lose'},\n"
        "              fail_fast=True)\n"
    )
    test = [sys.executable, "-m", "pytest", "--unscathed-out=../uploaded"]
    said = subprocess.run(test, cwd=first.parent, capture_output=True, text=True).stdout
    assert "(1 of " in said or "(2 of " in said, said
    shutil.move(first.parent, second := tmp_path / "second")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    replay = [sys.executable, "-m", "unscathed.harness", "replay", "../uploaded/test_it"]
    refused = subprocess.run(replay, cwd=second, capture_output=True, text=True)
    assert (refused.returncode, "set MODE" in refused.stderr) == (2, True), refused.stderr
    for mode, code in (("lose", 1), ("keep", 0)):
        monkeypatch.setenv("MODE", mode)
        assert subprocess.run(replay, cwd=second).returncode == code
