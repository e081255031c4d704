"""What the charts say, read from their data."""

import math
import shutil

import pytest

from report.samples import (
    end_early,
    figures_in,
    lose_the_optimizer,
    report_of,
    write_check,
    write_long_run,
)
from support.records import SyntheticRun
from unscathed.comparison import verify
from unscathed.core.errors import UnreadableError
from unscathed.core.record.exploration import Exploration, TriedPlan
from unscathed.harness.report import page
from unscathed.harness.report.curves import curves
from unscathed.harness.report.divergence_map import DIFFERS, EQUAL, MISSING
from unscathed.harness.results import straggler_check as stragglers
from unscathed.profiler.findings import Analysis, RankTimes, Straggler

SIGNS = {EQUAL: "=", MISSING: "?", DIFFERS: "X", None: " "}


def map_of(folder):
    """Each row's signs for step 0, the end of phase_a, steps 1 to 3 and the end."""
    figure = figures_in(report_of(folder))["map"]
    rows = ("".join(SIGNS[value] for value in row) for row in figure["data"][0]["z"])
    names = figure["layout"]["yaxis"]["ticktext"]
    return dict(zip(names, filter(str.strip, rows), strict=True))


def test_the_map_shows_what_differs_and_nothing_else(run):
    assert map_of(lose_the_optimizer(run).write()) == {
        "weights w": "======",
        "optimizer w/exp_avg": "====X=",
        "optimizer w/exp_avg_sq": "======",
        "lr group0": "======",
        "inputs tokens": "= === ",
        "gradients w": "= === ",
    }


def test_a_try_that_was_aborted_does_not_count(run):
    run.find("evidence", step=2, attempt=0)[0]["state"]["lr", "group0", None] = "9"
    assert map_of(run.write())["lr group0"] == "======"


@pytest.mark.parametrize("side", ["baseline", "target"])
def test_a_silent_rank_is_missing_and_never_equal(run, side):
    run.drop([run.report(step=3, cell=1, rank=1, side=side)])
    assert {row[4] for row in map_of(run.write()).values()} == {"?"}


def test_a_tensor_that_a_damaged_record_lacks_is_missing(run):
    del run.report(step=3, cell=1, rank=1)["state"]["optimizer", "w/exp_avg", None]
    run.drop(run.find("end"))
    rows = map_of(run.write())
    assert (rows["optimizer w/exp_avg"], rows["weights w"]) == ("====?=", "======")


def test_steps_that_were_never_run_are_missing(run):
    shutil.rmtree(run.write() / "target/phase_b")
    assert map_of(run.folder)["weights w"] == "==????"
    shutil.rmtree(run.folder / "target")
    assert map_of(run.folder)["weights w"] == "??????"


def test_the_map_shows_the_state_that_a_job_crashed_with(run):
    lose_the_optimizer(run)
    run.drop([*run.find("commit", step=3), *run.find("evidence", step=4), *run.find("finish")])
    run.find("end")[0]["outcome"] = "crashed"
    rows = map_of(run.write())
    assert (rows["optimizer w/exp_avg"], rows["weights w"]) == ("====X?", "====??")


def test_the_map_follows_the_rules_of_a_tolerance(tmp_path):
    run = SyntheticRun(tmp_path, contract="tolerance", rules=[("weights/.*", "max_abs <= 0.1")])
    for step, error in [(1, 0.01), (3, 1)]:
        run.report(step=step, cell=1, rank=0)["state"]["weights", "w", None] += error
    assert map_of(run.write())["weights w"] == "====X="


def test_binning_keeps_one_wrong_tensor_in_one_step(tmp_path):
    folder = write_long_run(tmp_path / "run", 160, cells=2, ranks=1, tensors=110, wrong=(77, 51))
    figure = figures_in(report_of(folder))["map"]
    rows = figure["data"][0]["z"]
    assert (len(rows), len(rows[0])) == (55, 81)
    wrong = [(y, x) for y, row in enumerate(rows) for x, sign in enumerate(row) if sign != EQUAL]
    assert wrong == [(51 // 2, 77 // 2)]
    assert figure["layout"]["annotations"][0]["text"].endswith("step 77</b><br>layers.51.weight")


def test_the_timeline_has_each_event_in_its_lane(run):
    figure = figures_in(report_of(lose_the_optimizer(run).write()))["timeline"]
    lanes = figure["layout"]["yaxis"]["ticktext"]
    found = {trace["name"]: [lanes[round(y)] for y in trace["y"]] for trace in figure["data"]}
    of_the_lost_cell = ("fault", "shrink", "down", "action", "starting", "heal", "first divergence")
    assert found == {
        "committed step": ["steps"] * 4,
        "aborted try": ["steps"],
        "training": ["cell 0", "cell 1", "cell 1", "cell 0", "cell 1"],
        "checkpoint": ["job"],
        "resume": ["job"],
        **{name: ["cell 1"] for name in of_the_lost_cell},
    }


def test_both_loss_curves_are_drawn_and_a_nan_is_named(run):
    run.report(step=3, cell=1, rank=0)["metrics"] = [["loss", "nan"]]
    figure = figures_in(report_of(run.write()))["curves"]
    assert [trace["y"] for trace in figure["data"]] == [[5, 4, 3, 2], [5, 4, 3, None]]
    assert figure["layout"]["annotations"][0]["text"] == "the target is nan at step 3"


def test_a_long_curve_keeps_its_spike():
    loss = [(step, 9.0 if step == 54_321 else 1.0) for step in range(100_000)]
    line = curves({}, {"loss": loss}, None).charts[0].figure["data"][1]
    assert len(line["x"]) <= 2000
    assert line["x"][line["y"].index(9.0)] == 54_321


def test_a_rank_is_held_only_against_its_own_shard(run, monkeypatch):
    times = {(0, 0): 1.0, (1, 0): 2.0, (0, 1): 8.0, (1, 1): 8.0}
    ranks = [RankTimes(c, r, f"pp{r}", {"backward": s}) for (c, r), s in times.items()]
    slow = Straggler(1, 0, "backward", 2.0, "compute", 0.5, 0, 3)
    monkeypatch.setattr(stragglers, "analyse_run", lambda _: Analysis((slow,), ranks, 4, None))
    path = report_of(run.write())
    figure = figures_in(path)["stages"]
    assert figure["data"][0]["z"] == [[-1], [0.5], [0], [0]]
    assert figure["layout"]["yaxis"]["ticktext"][:2] == [
        "pp0 · cell 0 rank 0",
        "▶ pp0 · cell 1 rank 0",
    ]
    assert str(slow) in path.read_text()


def test_damaged_timings_cost_only_their_own_section(run, monkeypatch):
    def refuse(folder):
        raise UnreadableError("a line is damaged")

    monkeypatch.setattr(stragglers, "analyse_run", refuse)
    path = report_of(run.write())
    assert list(figures_in(path)) == ["timeline", "curves", "map"]
    assert "The timings cannot be read: a line is damaged" in path.read_text()


def test_the_grid_of_a_check_has_a_square_for_each_plan(tmp_path):
    grid = figures_in(report_of(write_check(tmp_path / "check")))["coverage"]["data"][0]
    squares = [[text.split("<br>")[1] for text in row if text] for row in grid["hovertext"]]
    assert squares == [["survived", "failed"], ["not tried"]]
    assert [row[0].split("<br>")[0] for row in grid["hovertext"]] == ["kill", "hang"]


def test_a_check_has_the_loss_of_the_baseline_and_of_the_resumed_run(tmp_path):
    def loss(step, is_wrong):
        return (math.nan if step == 4 else 9.0) if is_wrong else float(step)

    figure = figures_in(report_of(write_check(tmp_path / "check", loss=loss)))["curves"]
    assert [trace["y"] for trace in figure["data"]] == [[0, 1, 2, 3, 4], [0, 1, 9, 9, None]]
    assert [(note["x"], note["text"]) for note in figure["layout"]["annotations"]] == [
        (2, "resume"),
        (2, "first divergence"),
        (4, "the target is nan at step 4"),
    ]


def test_no_loss_is_drawn_for_steps_that_a_run_was_spared(tmp_path):
    folder = write_check(tmp_path / "check", tried=1, loss=lambda step, _: float(step))
    end_early(folder, plan=1)
    figure = figures_in(path := report_of(folder))["curves"]
    assert [trace["x"] for trace in figure["data"]] == [[0, 1, 2, 3, 4], [0, 1, 2]]
    assert "It was ended early" in path.read_text()


def test_the_timeline_of_a_check_has_the_divergence_after_the_resume(tmp_path):
    figure = figures_in(report_of(write_check(tmp_path / "check")))["timeline"]
    found = {trace["name"]: trace for trace in figure["data"]}
    in_order = ("checkpoint", "fault", "resume", "first divergence")
    times = [found[name]["x"][0] for name in in_order]
    assert times == sorted(times)
    # The fault strikes at 7 s and the job is back at 20 s, which is longer than it trains.
    assert found["down"]["text"] == ["13 s"]
    assert found["down"]["x"][0] < 3


def test_the_page_of_a_check_reads_no_plan_but_the_one_that_it_shows(tmp_path):
    result = verify(folder := write_check(tmp_path / "check"))
    shutil.rmtree(folder / "target/1")
    assert "The target is plan 2: kill" in page.render(result, folder)


def test_a_check_that_never_began_has_a_report(tmp_path):
    folder = write_check(tmp_path / "check")
    stored = (folder / "check.json").read_text()
    (folder / "check.json").write_text(stored.replace('"baselines"', '"unknown"'))
    assert "<title>INCONCLUSIVE check" in report_of(folder).read_text()


def test_a_square_of_an_exploration_shows_the_worst_of_its_plans(run):
    plans = [
        (["kill@step=1,point=forward"], "pass"),
        (["exit@step=1", "kill@step=2,point=forward"], "fail"),
        (["hang@step=1,point=save"], "never struck"),
    ]
    tried = [TriedPlan(faults=f, family="some", outcome=o, seconds=1) for f, o in plans]
    folder = lose_the_optimizer(run).write()
    Exploration(budget_s=1, planned={"some": 9}, tried=tried).store(folder / "explore.json")
    grid = figures_in(report_of(folder))["coverage"]["data"][0]
    squares = [text for row in grid["hovertext"] for text in row if "@" in text]
    assert squares == [
        f"kill at forward<br>1 survived and 1 failed<br>{', then '.join(plans[1][0])}",
        "hang at save<br>never struck<br>hang@step=1,point=save",
    ]


@pytest.mark.scheduled_only
def test_a_thousand_steps_of_64_ranks_stay_under_5_mb(tmp_path):
    folder = write_long_run(tmp_path / "run", 1000, cells=8, ranks=8, tensors=30, wrong=(777, 3))
    assert report_of(folder).stat().st_size < 5_000_000
