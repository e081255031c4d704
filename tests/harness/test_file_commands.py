import io
import json
import os
import pty
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from support.jobs import UNSCATHED
from support.tensor_files import random, saved
from unscathed.core import digest
from unscathed.harness.cli import progress_bar
from unscathed.harness.cli.commands import app

X = random(3, 4)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "a.pt", {"w": X, "step": 1})
    saved(tmp_path / "near.pt", {"w": X * 1.001, "step": 1})
    saved(tmp_path / "wrapped.pt", {"module.w": X.double(), "step": 1})
    saved(tmp_path / "meta.pt", {"w": X.to("meta"), "step": 1})
    (tmp_path / "rules.txt").write_text("w rel_l2 < 0.01\n")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "a.pt").read_bytes()[:500])


def unscathed(*arguments):
    return CliRunner().invoke(app, arguments)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["a.pt"], 0),
        (["near.pt"], 1),
        (["meta.pt"], 1),
        (["near.pt", "--rule", "w", "rel_l2 < 0.01"], 0),
        (["near.pt", "--rule", "w", "rel_l2 < 1e-4", "--rule", ".*", "rel_l2 < 1"], 1),
        (["near.pt", "--rules", "rules.txt"], 0),
        (["near.pt", "--rules", "rules.txt", "--rule", "w", "mismatched == 0"], 1),
        (["near.pt", "--exclude", "w"], 0),
        (["near.pt", "--include", "step"], 0),
        (["wrapped.pt", "--rename", "module.", ""], 1),
        (["wrapped.pt", "--rename", "module.", "", "--ignore-dtype"], 0),
    ],
)
def test_the_exit_code_is_the_verdict(arguments, code):
    text, as_json = (unscathed("diff", "a.pt", *arguments, *more) for more in ([], ["--json"]))
    verdict = ["pass", "fail"][code]
    assert (text.exit_code, text.stdout[:4]) == (code, verdict.upper())
    assert (as_json.exit_code, json.loads(as_json.stdout)["verdict"]) == (code, verdict)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["diff", "a.pt", "cut.pt"], "cut.pt is cut"),
        (["diff", "absent", "a.pt"], "Cannot read absent: No such file"),
        (["diff", "a.pt", "a.pt", "--rule", "w", "os.system('x')"], "is no condition"),
        (["diff", "a.pt", "a.pt", "--rules", "absent"], "Cannot read absent"),
        (["diff", "a.pt", "a.pt", "--rule", "rel < 1"], "--rule: expected 2 arguments"),
        (["diff", "a.pt", "a.pt", "--top", "-1"], "Use 0 or more"),
        (["diff", "a.pt"], "required: TARGET"),
        (["digest", "cut.pt"], "cut.pt is cut"),
    ],
)
def test_bad_input_is_exit_2_with_the_cause(arguments, cause):
    result = unscathed(*arguments, "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_a_redirected_digest_is_a_manifest(tmp_path):
    (tmp_path / "a.json").write_text(text := unscathed("digest", "a.pt").stdout)
    assert json.loads(text)["tensors"] == [
        {"name": "w", "dtype": "float32", "shape": [3, 4], "digest": digest(X)}
    ]
    assert [unscathed("diff", "a.json", name).exit_code for name in ("a.pt", "near.pt")] == [0, 1]


def test_a_digest_on_a_terminal_is_a_table():
    ours, theirs = pty.openpty()
    subprocess.run([*UNSCATHED, "digest", "a.pt"], stdout=theirs, check=True)
    os.close(theirs)
    with open(ours) as terminal:
        assert terminal.readline().endswith("  step  1\n")
        assert terminal.readline() == f"{digest(X)}  w  float32[3, 4]\n"


def test_a_digest_that_is_not_whole_says_so():
    result = unscathed("digest", "meta.pt")
    assert result.exit_code == 2
    assert "w (a meta tensor has no values)" in result.stderr


def test_a_side_may_be_a_pipe():
    manifest = unscathed("digest", "a.pt").stdout
    command = [*UNSCATHED, "diff", "a.pt", "/dev/stdin"]
    assert subprocess.check_output(command, input=manifest, text=True).startswith("PASS")


def test_a_diff_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", *UNSCATHED[1:], "diff", "a.pt", "near.pt"]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    loaded = {line.split("|")[-1].strip() for line in lines}
    assert "unscathed.comparison.diffing.engine" in loaded
    assert loaded.isdisjoint(["torch", "numpy", "typer", "pydantic", "safetensors"])


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_shows_a_bar_on_a_terminal_and_erases_it(monkeypatch, is_terminal):
    screen, clock = io.StringIO(), iter([0, 0.1, 1])
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress_bar.time, "monotonic", lambda: next(clock, 1))
    with progress_bar.ProgressBar() as bar:
        bar.update("Comparing", 1, 10)
        bar.update("Comparing", 5, 10)
    drawn = ["", f"Comparing [{'#' * 15}{' ' * 15}] 50%", ""]
    assert screen.getvalue().split("\r\x1b[K") == (drawn if is_terminal else [""])


def test_a_log_s_step_may_be_named(tmp_path):
    (tmp_path / "a.csv").write_text("tick,loss\n1,2\n")
    assert unscathed("diff", "a.csv", "a.csv").exit_code == 2
    assert unscathed("diff", "a.csv", "a.csv", "--step-key", "tick").exit_code == 0


def test_a_reader_that_has_gone_leaves_the_verdict_but_a_full_disk_does_not():
    closed, pipe = os.pipe()
    os.close(closed)
    command = [*UNSCATHED, "diff", "a.pt", "near.pt"]
    with open(pipe, "w") as gone, open("/dev/full", "w") as full:
        ends = [subprocess.run(command, stdout=out, stderr=subprocess.PIPE) for out in (gone, full)]
    assert (ends[0].returncode, ends[0].stderr) == (1, b"")
    assert (ends[1].returncode, ends[1].stderr) == (2, b"[Errno 28] No space left on device\n")


def test_digest_takes_the_step_s_name_and_both_commands_apply_it_in_folders(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/a.csv").write_text("tick,loss\n1,2\n")
    (tmp_path / "m.json").write_text(unscathed("digest", "run", "--step-key", "tick").stdout)
    for side in ("run", "run/a.csv"):
        assert unscathed("diff", "m.json", side, "--step-key", "tick").exit_code == 0


def test_a_manifest_that_is_written_into_its_folder_leaves_itself_out(tmp_path):
    saved(tmp_path / "run/a.pt", {"w": X})
    with open("run/manifest.json", "w") as manifest:
        subprocess.run([*UNSCATHED, "digest", "run"], stdout=manifest, check=True)
    assert unscathed("diff", "run/manifest.json", "run").exit_code == 0


def test_the_table_shows_no_secret(tmp_path):
    saved(tmp_path / "run/a.pt", {"hf_token": "walrus", "mode": "fast"})
    (tmp_path / "run/.env").write_text("KEY=walrus")
    ours, theirs = pty.openpty()
    subprocess.run([*UNSCATHED, "digest", "run"], stdout=theirs, check=True)
    os.close(theirs)
    with open(ours) as terminal:
        rows = [terminal.readline().split()[1:] for _ in range(3)]
    assert rows == [["hf_token", "***"], ["mode", "'fast'"], [".env", "text"]]


@pytest.mark.parametrize("arguments", [["diff", "a.pt"], ["diff", "--json", "a.pt"], ["digest"]])
def test_a_name_is_no_log_command_and_still_pairs_through_a_manifest(tmp_path, arguments):
    saved(tmp_path / "b.pt", {"::error::x": X, "##[error]x": 1})
    text = unscathed(*arguments, "b.pt").stdout
    assert ("error" in text, "::error" in text, "##[" in text) == (True, False, False)
    (tmp_path / "b.json").write_text(unscathed("digest", "b.pt").stdout)
    assert unscathed("diff", "b.json", "b.pt").exit_code == 0
