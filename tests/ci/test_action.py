"""The GitHub Action. Nothing here talks to GitHub."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ci.composite import ACTION, ActionRun
from report.samples import write_check
from support.checks import EXAMPLES, in_ci
from support.jobs import UNSCATHED
from unscathed.comparison import verify
from unscathed.core.record.search import Job, Replica
from unscathed.harness.action import __main__ as script
from unscathed.harness.action import messages
from unscathed.harness.action.uploading import REST_FILE, stage
from unscathed.harness.report.publishing import publish

ONE_PLAN = "--fault kill@step=4"


@pytest.fixture
def action(tmp_path, family):
    return ActionRun(tmp_path, family.env)


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    return verify(write_check(tmp_path_factory.mktemp("action") / "check"))


def commands_in(log):
    return [line for line in log.splitlines() if line.lstrip().startswith("::") or "##[" in line]


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


@pytest.mark.scheduled_only
def test_a_sound_job_passes(action):
    shutil.copy(EXAMPLES / "plain_loop.py", action.workspace)
    # Neither may stand in for a module of ours.
    (action.workspace / "typer.py").write_text("raise SystemExit(9)")
    action.env["PYTHONPATH"] = str(action.workspace)
    code, outputs = action.use(command="python plain_loop.py \\\n --out {out}\n", options=ONE_PLAN)
    assert (code, outputs["verdict"], commands_in(action.log)) == (0, "pass", []), action.log
    assert action.summary.startswith("### unscathed: PASS\n")
    assert Path(outputs["folder"], "junit.xml").exists()
    assert files_in(action.artifacts / "unscathed-check-report") == {"report.html"}


@pytest.mark.scheduled_only
def test_a_failure_is_annotated_at_its_line_and_its_upload_replays(action, tmp_path):
    lines = (EXAMPLES / "plain_loop.py").read_text().splitlines()
    source = "\n".join(line.replace(', "scheduler": scheduler', "") for line in lines)
    (action.workspace / "jobs, new").mkdir()
    (action.workspace / "jobs, new/train.py").write_text(source)
    shutil.copytree(action.workspace, tmp_path / "another checkout")
    given = {"command": "python train.py --out {out}", "directory": "jobs, new", "name": "mine"}
    code, outputs = action.use(**given, options=ONE_PLAN)
    assert (code, outputs["verdict"]) == (1, "fail"), action.log
    at = next(n for n, line in enumerate(lines, 1) if line.startswith("scheduler ="))
    [annotation] = commands_in(action.log)
    assert annotation.startswith(f"::error file=jobs%2C new/train.py,line={at},title=")
    assert "Replay: unscathed replay mine/target/1" in action.summary
    shutil.rmtree(action.workspace)
    shutil.rmtree(outputs["folder"])
    command = [*UNSCATHED, "replay", action.artifacts / "mine"]
    options = {"cwd": tmp_path / "another checkout", "env": action.env, "text": True}
    replay = subprocess.run(command, capture_output=True, **options)
    assert (replay.returncode, "`scheduler`" in replay.stdout) == (1, True), replay.stderr


@pytest.mark.parametrize(
    ("given", "message"),
    in_ci(
        1,
        [
            ({"command": f"{sys.executable} $(touch struck) `touch struck`"}, "The command has no"),
            ({"options": "'--x\n::warning::struck ##[error]'"}, "No such option"),
            ({"options": "--help"}, "exited with 0"),
            ({"command": "python 'train.py"}, "cannot be split"),
            ({"options": "--out=x"}, "The Action chooses that folder"),
            ({"directory": "absent"}, "no folder"),
            ({"name": "a:b"}, "The input name"),
        ],
    ),
)
def test_wrong_usage_fails_the_step_and_says_why(action, given, message):
    assert action.use(**given) == (2, {"verdict": "error", "folder": ""})
    [annotation] = commands_in(action.log)
    assert annotation.startswith("::error title=unscathed%3A no verdict::")
    assert message in annotation
    assert message in action.summary
    assert not action.artifacts.exists()
    assert files_in(action.workspace) == {".git"}


@pytest.mark.parametrize(
    ("tried", "verdict", "code"), [(1, "pass", 0), (2, "fail", 1), (0, "inconclusive", 3)]
)
def test_a_stored_verdict_is_told(action, tmp_path, monkeypatch, capfd, tried, verdict, code):
    def run_check(arguments, directory, folder):
        assert arguments == ["--plans", "2", "--", "train", "a b"]
        assert not [name for name in os.environ if name.startswith("UNSCATHED_INPUT")]
        publish(write_check(folder, tried=tried))
        return code, ""

    files = {name: tmp_path / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    inputs = {"COMMAND": "train 'a b'", "OPTIONS": "--plans 2", "NAME": "mine"}
    env = action.env | files | {f"UNSCATHED_INPUT_{name}": text for name, text in inputs.items()}
    for name, value in env.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(script, "_run_check", run_check)
    assert script.main() == code
    outputs = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
    assert outputs["verdict"] == verdict
    assert Path(outputs["report"]) == Path(outputs["folder"], "report.html")
    assert verify(outputs["upload"]).verdict == verdict
    summary = files["GITHUB_STEP_SUMMARY"].read_text()
    assert summary.startswith(f"### unscathed: {verdict.upper()}\n")
    assert "gh run download 7 --name mine --dir mine" in summary
    assert len(commands_in(capfd.readouterr().out)) == (verdict != "pass")


@pytest.mark.parametrize(
    ("folder", "file", "place"),
    [
        (".", "train.py", "file=train.py,line=9,"),
        ("jobs/a", "../b:c,50%.py", "file=jobs/b%3Ac%2C50%25.py,line=9,"),
        (None, "train.py", "file=jobs/train.py,line=9,"),
        ("jobs", "../../lib/torch.py", ""),
        (".", None, ""),
    ],
)
def test_an_annotation_has_the_path_from_the_top_of_the_checkout(failed, folder, file, place):
    job = Job(replicas=[Replica(command=["x"])], folder="/checkout/jobs", folder_in_checkout=folder)
    text = "50%0A\r\n::warning::x"
    changes = {"file": file, "line": 9, "divergence": None, "message": text}
    result = failed.model_copy(update={"causes": [failed.causes[0].model_copy(update=changes)]})
    [annotation] = messages.annotations(result, job, "/checkout")
    message = "50%250A\\r%0A:\\u003awarning::x%0A"
    assert annotation.startswith(f"::error {place}title=unscathed%3A fail::{message}")
    assert annotation.isprintable()


def test_no_text_can_leave_the_summarys_code_block(failed):
    result = failed.model_copy(update={"mode": "x\n`````\n# <img src=x>\ud800" + "é" * 10**6})
    _, _, opening, *inside, closing = messages.summary(result, "mine", "7").splitlines()
    assert (opening, closing) == ("``````text", "``````")
    assert not [line for line in inside if closing in line]
    assert len("\n".join(inside).encode()) < 1 << 20


def test_what_an_upload_would_lose_is_packed(tmp_path):
    out = tmp_path / "evidence/target/1/out"
    for name in ("last.pt", ".metadata", "bucket:/key", "a\nb"):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(name)
    (out / "empty").mkdir()
    (out / "latest").symlink_to("last.pt")
    (out / "outside").symlink_to(tmp_path)
    copy = tmp_path / "copy"
    assert stage(tmp_path / "evidence", copy) == []
    files = {name for name in files_in(copy) if not (copy / name).is_dir()}
    assert files == {"target/1/out/last.pt", REST_FILE}
    subprocess.run(["tar", "-xf", REST_FILE], cwd=copy, check=True)
    assert sorted(os.listdir(copy / "target/1/out")) == sorted(os.listdir(out))
    assert (copy / "target/1/out/bucket:/key").read_text() == "bucket:/key"
    assert os.readlink(copy / "target/1/out/outside") == str(tmp_path)


def test_no_input_is_pasted_into_a_script():
    scripts = [step["run"] for step in ACTION["runs"]["steps"] if "run" in step]
    assert scripts
    assert [script for script in scripts if "${{" in script] == []
