"""The driver, on a job that has no probe and is judged by its own comparison alone."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from support.jobs import python
from unscathed.comparison import DiffReport, TensorDiff, verify
from unscathed.core import UsageError
from unscathed.faults import Fault
from unscathed.harness import Phase, Shrink, create_comparison_app_and_run_ci, resolve_dump_dir
from unscathed.harness.results import folders
from unscathed.harness.scenarios.planning import STANDARD_CHECKS, make_plan
from unscathed.modes import FTTestMode

PHASES = [Phase("a", steps=1, save=True), Phase("b", steps=1, resume=True)]
WRITE = "import pathlib, sys; pathlib.Path(sys.argv[1], 'answer').write_text(sys.argv[2])"


def answering(answer):
    return lambda mode, phase, dump_dir: python(
        WRITE, dump_dir, f"{answer} {mode.name} {phase.name}"
    )


def same_answers(run_dir, mode):
    baseline, target = ((run_dir / s / "b/answer").read_text() for s in ("baseline", "target"))
    assert baseline == target == f"42 {mode.name} b", f"the target said {target}"


def make(target=42, compare_fn=same_answers, phases=PHASES, **options):
    build = target if callable(target) else answering(target)
    options = {"skip": STANDARD_CHECKS, **options}
    return create_comparison_app_and_run_ci(
        "mine", answering(42), build, compare_fn, phases, **options
    )


def invoke(test, *arguments):
    return CliRunner().invoke(test[0], [*map(str, arguments), "--mode", "dp2"])


def test_run_ci_returns_a_pass_and_raises_otherwise(runs):
    assert make()[1]("dp2").verdict == "pass"
    with pytest.raises(AssertionError, match="the target said 41"):
        make(41)[1]("dp2")
    assert verify(runs / "mine-dp2").verdict == "pass"
    assert verify(runs / "mine-dp2-2").verdict == "fail"


def test_a_comparison_passes_only_by_saying_so(runs):
    invoke(make(), "run")
    for compare_fn, code, reason in [
        (lambda *_: True, 0, "comparison holds"),
        (lambda *_: DiffReport((TensorDiff("w", "identical"),)), 0, "comparison holds"),
        (lambda *_: False, 1, "returned False"),
        (lambda *_: DiffReport((TensorDiff("w", "missing_in_target"),)), 1, "returned"),
        (lambda *_: "w differs", 3, "returned the str 'w differs', which is no verdict"),
        (lambda *_: ["w"], 3, "returned the list ['w']"),
        (lambda *_: 0, 3, "returned the int 0"),
        (lambda *_: 1 / 0, 3, "raised ZeroDivisionError"),
        (lambda *_: sys.exit(0), 3, "raised SystemExit"),
        (lambda *_: pytest.skip("no data"), 3, "raised Skipped"),
    ]:
        result = invoke(make(compare_fn=compare_fn), "compare")
        assert (result.exit_code, reason in result.stdout) == (code, True), result.stdout


def test_faults_and_expectations_may_come_from_iterators():
    faults = (Fault("kill", step=step) for step in (0, 1))
    phase = Phase("a", steps=2, faults=faults, expect=iter([Shrink(step=0)]))
    for _ in range(2):
        (planned,) = make_plan("mine", FTTestMode(dp=2), [phase]).phases
        assert (len(planned.faults), len(planned.expect)) == (2, 1)


@pytest.mark.parametrize(
    "wrong", [{"faults": Fault("kill", step=0)}, {"faults": ["kill"]}, {"expect": ["shrink"]}]
)
def test_a_phase_refuses_other_things_in_their_place(wrong):
    with pytest.raises(UsageError, match="Use a list of"):
        Phase("a", steps=1, **wrong)


def test_relaunches_can_be_turned_off(runs):
    job = python("from unscathed import probe; probe.begin_step(0)")
    phases = [Phase("a", steps=1, faults=[Fault("exit", step=0, cell=0, point="step_start")])]
    result = invoke(make(lambda *_: job, phases=phases, skip=[], relaunch=False), "run")
    assert "target/a: the job exited with code 1" in result.stdout


def test_a_comparison_cannot_pass_a_job_that_the_standard_checks_never_saw(runs):
    result = invoke(make(skip=[]), "run")
    assert result.exit_code == 3
    assert "does the job call the probe?" in result.stdout


def test_a_comparison_cannot_pass_a_job_that_crashed(runs):
    result = invoke(make(lambda *_: python("exit(7)"), lambda *_: True), "run")
    assert result.exit_code == 3
    assert "target/a: the job exited with code 7" in result.stdout


def test_sides_and_phases_run_one_at_a_time(runs):
    test = make()
    assert invoke(test, "compare").exit_code == 2
    assert "Not judged yet" in invoke(test, "baseline").stdout
    assert not (runs / "mine-dp2/result.json").exists()
    assert invoke(test, "compare").exit_code == 3
    assert "Run --phase a first" in invoke(test, "target", "--phase", "b").stderr
    assert invoke(test, "target", "--phase", "a").exit_code == 0
    assert invoke(test, "target", "--phase", "b").stdout.startswith("PASS")
    assert invoke(test, "compare").exit_code == 0
    assert [path.name for path in runs.iterdir()] == ["mine-dp2"]


def test_redoing_a_phase_retires_what_rested_on_it(tmp_path):
    invoke(make(), "run", "--out", tmp_path)
    invoke(make(), "target", "--phase", "a", "--out", tmp_path)
    assert verify(tmp_path).verdict == "inconclusive"
    assert (tmp_path / "earlier/run/target/b/answer").exists()
    assert not (tmp_path / "result.json").exists()


def test_sides_with_other_settings_are_not_mixed(tmp_path):
    invoke(make(), "baseline", "--out", tmp_path)
    result = invoke(make(phases=[Phase("a", steps=2)]), "target", "--out", tmp_path)
    assert (result.exit_code, "other settings" in result.stderr) == (2, True)


def test_a_second_run_in_a_folder_keeps_the_first_and_the_users_files(tmp_path):
    assert invoke(make(41), "run", "--out", tmp_path).exit_code == 1
    (tmp_path / "notes.txt").write_text("mine")
    assert invoke(make(), "run", "--out", tmp_path).exit_code == 0
    assert verify(tmp_path / "earlier/run").verdict == "fail"
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["result.json", "plan.json"])
def test_a_folder_that_is_not_ours_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"mine": true}')
    result = invoke(make(), "run", "--out", tmp_path)
    assert (result.exit_code, "not a run's" in result.stderr) == (2, True)
    assert [json.loads(path.read_text()) for path in tmp_path.iterdir()] == [{"mine": True}]


def test_a_folder_has_one_run_at_a_time(tmp_path):
    with folders.occupied(tmp_path):
        assert "Another run is using" in invoke(make(), "run", "--out", tmp_path).stderr


def test_runs_side_by_side_get_their_own_folders(runs):
    with ThreadPoolExecutor(2) as pool:
        assert [r.verdict for r in pool.map(make()[1], ["dp2", "dp2"])] == ["pass", "pass"]
    assert sorted(path.name for path in runs.iterdir()) == ["mine-dp2", "mine-dp2-2"]


def test_a_tests_name_cannot_leave_the_runs_folder(runs):
    assert resolve_dump_dir("../../x y", "dp2").parent == runs


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"compare_fn": None}, "nothing is tested"),
        ({"phases": []}, "needs a list of phases"),
        ({"phases": [PHASES[1]]}, "the one before it must save"),
        ({"phases": [PHASES[0], PHASES[0]]}, "the same name"),
        ({"phases": [Phase("a", steps=1, faults=[Fault("kill", step=0)])]}, "cannot skip 'fired'"),
        ({"skip": ["stat"]}, "Did you mean 'state'"),
        ({"contract": "tolerance"}, "needs rules"),
        ({"contract": "tolerance", "rules": [(".*", "rel")]}, "Predicate 'rel'"),
        ({"target": lambda *_: "python train.py"}, "is a list of arguments"),
    ],
)
def test_a_test_that_makes_no_sense_is_refused(runs, options, reason):
    with pytest.raises(UsageError, match=reason):
        make(**options)[1]("dp2")
    assert not list(runs.glob("*"))
