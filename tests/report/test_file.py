"""When the report is written, and that it never stands in the verdict's way."""

import json
import subprocess

import pytest
from typer.testing import CliRunner

from report.samples import lose_the_optimizer, report_of, unscathed, write_check
from support.jobs import python
from unscathed.harness import Phase, create_comparison_app_and_run_ci
from unscathed.harness.report import page
from unscathed.harness.scenarios.planning import STANDARD_CHECKS


def test_a_verdict_comes_with_its_report(run, tmp_path):
    for folder, verdict in [(run.write(), "PASS"), (write_check(tmp_path / "check"), "FAIL")]:
        assert f"  Report: {folder / 'report.html'}\n" in unscathed("verify", folder).stdout
        assert f"<title>{verdict} " in (folder / "report.html").read_text()


def test_the_command_judges_the_record_and_not_the_stored_result(run):
    unscathed("verify", run.write())
    (run.folder / "target/phase_b/events/cell0_rank0.jsonl").unlink()
    assert "<title>INCONCLUSIVE " in report_of(run.folder).read_text()


def test_the_folder_of_a_plan_stands_for_its_check(tmp_path):
    folder = write_check(tmp_path / "check")
    assert unscathed("report", folder / "target/2").stdout == f"{folder / 'report.html'}\n"


def test_unreadable_input_is_refused(run, tmp_path):
    (run.write() / "target/phase_b/events/execution.jsonl").write_text("nonsense\n")
    for folder in (tmp_path / "absent", tmp_path, run.folder):
        assert unscathed("report", folder).exit_code == 2
    assert list(tmp_path.iterdir()) == [run.folder]
    assert not (run.folder / "report.html").exists()


@pytest.mark.parametrize("kind", ["file", "link", "folder"])
def test_a_report_that_is_not_ours_is_left_alone(run, kind):
    path = run.write() / "report.html"
    make = {"file": path.touch, "link": lambda: path.symlink_to("absent"), "folder": path.mkdir}
    make[kind]()
    before = path.lstat()
    verified, reported = unscathed("verify", run.folder), unscathed("report", run.folder)
    assert (verified.exit_code, reported.exit_code) == (0, 2)
    assert "Report:" not in verified.stdout
    assert "was not written by unscathed" in verified.stderr
    assert (path.lstat().st_ino, path.lstat().st_size) == (before.st_ino, before.st_size)


def test_a_report_that_fails_leaves_the_verdict_and_no_older_report(run, monkeypatch):
    report_of(lose_the_optimizer(run).write())
    monkeypatch.setattr(page, "render", lambda result, folder: 1 / 0)
    result = unscathed("verify", run.folder, "--json")
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (1, "fail")
    assert "There is no report: ZeroDivisionError" in result.stderr
    assert not (run.folder / "report.html").exists()
    assert unscathed("report", run.folder).exit_code == 4


def test_a_run_of_ones_own_has_a_report_until_a_side_is_run_again(tmp_path):
    def build(mode, phase, folder):
        return python("pass")

    phases = [Phase("a", steps=1, save=True), Phase("b", steps=1, resume=True)]
    app, _ = create_comparison_app_and_run_ci(
        "mine", build, build, lambda *_: True, phases, skip=STANDARD_CHECKS
    )
    options = ["--mode=dp2", f"--out={tmp_path}"]
    assert CliRunner().invoke(app, ["run", *options]).exit_code == 0
    assert "<title>PASS mine" in (tmp_path / "report.html").read_text()
    assert "Not judged" in CliRunner().invoke(app, ["target", "--phase=a", *options]).stdout
    assert [path.parent.name for path in tmp_path.rglob("report.html")] == ["run"]
    assert "target/b has not been run" in report_of(tmp_path).read_text()


def test_the_report_needs_no_torch(run):
    script = "import sys; sys.modules['torch'] = None; import unscathed.harness.__main__ as m"
    subprocess.run(python(f"{script}; m.main()", "report", run.write()), check=True)
    assert (run.folder / "report.html").exists()
