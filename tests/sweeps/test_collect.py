import html
import json
import os
import re

import pytest

from sweeps.samples import FILES, matrix, refusal, report, sweep
from unscathed.harness.sweeping import summary
from unscathed.harness.sweeping.plans import parse_entry
from unscathed.harness.sweeping.source import source_digests

COLLECT = "collect --plan plan.json results"
COUNTS = ("total", "passed", "failed", "inconclusive", "missing")


@pytest.fixture
def jobs(here):
    """moe and dense on three h200 nodes, and old on one h100. All have passed."""
    jobs = matrix(f"runner-model-sweep --runner-type h200 h100 {FILES}")
    (here / "plan.json").write_text(json.dumps(jobs))
    for job in jobs:
        report(here / "results/artifact" / job["id"], job)
    return jobs


@pytest.fixture
def folder(here, jobs):
    return here / "results/artifact" / jobs[0]["id"]


def collected(exit_code, flags=""):
    done = sweep(f"{COLLECT} --json {flags}")
    assert done.exit_code == exit_code, done.stderr
    return json.loads(done.stdout)


def first_job():
    found = collected(1)
    assert (found["total"], found["passed"]) == (7, 6)
    return f"{found['jobs'][0]['status']}: {found['jobs'][0]['reason']}"


def store_options(folder, job, **changes):
    options = parse_entry(json.dumps(job)).options(source_digests=source_digests())
    options.model_copy(update=changes).store(folder / "options.json")


def test_a_clean_sweep_passes(here, jobs, folder):
    store_options(folder, jobs[0], device="cuda")
    found = collected(0)
    assert [found[key] for key in COUNTS] == [7, 7, 0, 0, 0]
    assert found["suspect_nodes"] == found["ignored"] == []
    assert "PASS  7 of 7 passed (100%)" in (here / "results/summary.md").read_text()


def test_rates_are_given_by_type_and_by_node_and_a_bad_node_is_named(here, jobs, folder):
    for job, verdict in zip(jobs, ["pass", "fail", "pass", *["inconclusive"] * 3], strict=False):
        report(folder.parent / job["id"], job, verdict)
    (folder.parent / jobs[6]["id"] / "result.json").unlink()
    found = collected(1)
    assert [found[key] for key in COUNTS] == [7, 2, 1, 3, 1]
    assert [found["by_runner"]["h200"][key] for key in COUNTS] == [6, 2, 1, 3, 0]
    rates = {node: tally["success_rate"] for node, tally in found["by_node"].items()}
    assert rates == {"h100_0": 0, "h200_0": 0.5, "h200_1": 0, "h200_2": 0.5}
    # What no node passes blames none.
    assert found["suspect_nodes"] == [
        {"node": "h200_1", "jobs": [jobs[1]["id"]], "passed_on": ["h200_0", "h200_2"]}
    ]
    for text in (sweep(COLLECT).stdout, (here / "results/summary.md").read_text()):
        assert "FAIL  2 of 7 passed (28.5%)" in text
        assert "h200_1 did not pass 1 job that h200_0 and h200_2 passed" in text
        assert "It never reported." in text


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({"format": 2}, "missing: .*format 2"),
        ({"verdict": "passed"}, "missing: .*damaged"),
        ({"mode": "dp4"}, "missing: .*its mode is dp4, not dp2"),
        ({"scenario": "no_failure"}, "missing: .*its scenario is no_failure"),
        ({"job_id": None}, "missing: It never reported"),
        ({"job_id": "of-an-older-plan"}, "missing: It never reported"),
        ({"checks": [{"name": "state", "verdict": "fail"}]}, "inconclusive: .*not its check state"),
    ],
)
def test_a_doubtful_result_is_no_pass(jobs, folder, changes, outcome):
    report(folder, jobs[0], **changes)
    assert re.match(outcome, first_job())


@pytest.mark.parametrize(
    "changes",
    [
        *({"seed": 1}, {"backend": "ray"}, {"precision": "fp32"}, {"model": "/models/other"}),
        *({"steps": 4}, {"reduction": "float"}, {"job_id": None}),
    ],
    ids=str,
)
def test_a_run_with_other_options_is_no_pass(jobs, folder, changes):
    store_options(folder, jobs[0], **changes)
    assert re.match(f"missing: .*another job: its {next(iter(changes))} is", first_job())


def test_a_models_folder_matches_wherever_it_was(here):
    (job,) = matrix("custom --runner r --scenario no_failure --mode real_rollout_dense --model ./m")
    (here / "plan.json").write_text(json.dumps([job]))
    report(here / "results", job)
    store_options(here / "results", job, model="/on/the/node/m")
    assert collected(0)["passed"] == 1


def test_a_result_of_other_code_is_stale_unless_allowed(jobs, folder):
    store_options(folder, jobs[0], source_digests={**source_digests(), "comparison": "0"})
    assert re.match("missing: .*stale: unscathed's comparison changed", first_job())
    assert collected(0, "--any-version")["passed"] == 7


@pytest.mark.parametrize("name", ["result.json", "options.json"])
@pytest.mark.parametrize(
    "spoil",
    [lambda path: path.write_text("{"), os.mkfifo, os.mkdir, lambda path: path.symlink_to("gone")],
    ids=["cut short", "pipe", "folder", "dead link"],
)
def test_an_unreadable_file_is_no_pass(folder, name, spoil):
    (folder / name).unlink(missing_ok=True)
    spoil(folder / name)
    assert re.match(f"missing: .*{name}", first_job())


@pytest.mark.parametrize(
    ("verdict", "status"), [("pass", "inconclusive"), ("fail", "failed"), ("?", "inconclusive")]
)
def test_two_results_for_one_job_are_no_pass(here, jobs, verdict, status):
    report(here / "results/again" / jobs[0]["id"], jobs[0], verdict)
    assert first_job().startswith(f"{status}: It has 2 results")


@pytest.mark.parametrize("place", ["earlier/run", ".writing-x"])
def test_a_superseded_result_or_a_draft_does_not_count(jobs, folder, place):
    (folder / "result.json").unlink()
    report(folder / place, jobs[0])
    assert first_job() == "missing: It never reported."


def test_results_of_no_job_are_listed_and_not_counted(here, jobs, monkeypatch):
    report(here / "results/a", jobs[0], job_id="other")
    report(here / "results/b", jobs[0], job_id=None)
    report(here / "results/c", jobs[0], "?")
    (here / "results/loop").symlink_to(here / "results")
    monkeypatch.setattr(summary, "_ROWS", 2)
    found = collected(0)
    assert (found["total"], len(found["ignored"])) == (7, 3)
    assert "And 1 more" in (here / "results/summary.md").read_text()


def test_a_run_with_no_result_yet_is_told_from_one_that_never_began(here, folder):
    folder = folder.rename(here / "results" / folder.name)
    (folder / "result.json").rename(folder / "plan.json")
    assert first_job() == "missing: It was cut short, or is still running."


def test_what_a_failed_generator_leaves_is_named(here, jobs):
    (here / "plan.json").write_text("")
    assert "plan.json is empty" in refusal(COLLECT)


def test_a_link_to_a_result_is_named(here, folder):
    folder.symlink_to(folder.rename(here / "elsewhere"))
    assert "links are not followed" in collected(1)["ignored"][0]


def test_a_folder_that_cannot_be_listed_is_named(folder, monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith(folder.name):
            raise PermissionError(13, "Permission denied")
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert "Permission denied" in collected(1)["ignored"][0]


@pytest.mark.parametrize(("threshold", "code"), [("85.7", 0), ("85.72%", 1), ("0.5%", 0)])
def test_the_threshold_decides_the_exit_code(folder, threshold, code):
    (folder / "result.json").unlink()
    collected(code, f"--threshold {threshold}")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"{COLLECT} --threshold 0.9", "could mean 90% or 0.9%"),
        (f"{COLLECT} --threshold nan", "from 0 to 100"),
        (f"{COLLECT} --threshold 101", "from 0 to 100"),
        (f"{COLLECT} --summary a.yaml", "a.yaml was not written by unscathed"),
        (f"{COLLECT} --summary results", "Cannot write results"),
        ("collect --plan plan.json nowhere", "nowhere is not a folder"),
    ],
)
def test_wrong_usage_is_refused(jobs, line, reason):
    assert reason in refusal(line)


def test_a_users_own_summary_is_kept(here, jobs):
    (here / "results/summary.md").write_text("mine")
    done = sweep(COLLECT)
    assert (done.exit_code, (here / "results/summary.md").read_text()) == (0, "mine")
    assert "There is no summary" in done.stderr


def test_users_text_stays_text(here):
    name = "<b>|`x` *y* _z_ [a](http://b) @me $1$ \\ ##[error]"
    (job,) = matrix("custom --scenario no_failure --mode dp2 --runner", name, "--exp-name", name)
    assert re.fullmatch(r"[a-z0-9_-]+", job["id"])
    (here / "plan.json").write_text(json.dumps([job]))
    check = {"name": "state", "verdict": "fail", "message": "\x1b[2J\n::stop-commands::x"}
    report(here / "results", job, "fail", checks=[check])
    assert not re.search(r"\x1b|^\s*::|##\[", sweep(COLLECT).stdout, re.MULTILINE)
    row = (here / "results/summary.md").read_text().splitlines()[-1]
    assert not re.search(r"[<>`*\[\]@$\\\x1b]| _|://", row)
    assert html.unescape(row.split(" | ")[1]) == name
