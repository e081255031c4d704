import dataclasses
import json
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from support.records import SyntheticRun
from sweeps.samples import matrix, refusal, report, sweep
from unscathed.core.errors import UsageError
from unscathed.harness.cli.commands import app
from unscathed.harness.results import folders
from unscathed.harness.scenarios import reference
from unscathed.harness.sweeping import running
from unscathed.harness.sweeping.plans import parse_entry

RUN = "run --plan plan.json --out results"


@dataclasses.dataclass
class Trainer:
    """Stands in for training. `fates` has each seed's verdict, or what it raises."""

    fates: list
    seeds: list = dataclasses.field(default_factory=list)
    calls: list = dataclasses.field(default_factory=list)

    def driver(self, options, timeout_s, address):
        self.seeds.append(options.seed)
        self.calls.append((options.backend, options.device, timeout_s, address))
        if isinstance(fate := self.fates[options.seed], BaseException):
            raise fate

        def run(folder):
            report(folder, {"id": options.job_id, **dict(options)}, fate)
            options.store(folder / "options.json")

        return SimpleNamespace(run=run)

    def run(self, flags=""):
        """The exit code, and the seeds that were run."""
        self.seeds.clear()
        return sweep(f"{RUN} {flags}").exit_code, self.seeds


@pytest.fixture
def jobs(here):
    jobs = matrix("custom --runner r --scenario no_failure --mode dp2 --seed 0 1 2")
    (here / "plan.json").write_text(json.dumps(jobs))
    return jobs


@pytest.fixture
def trainer(jobs, monkeypatch):
    trainer = Trainer(["pass"] * 3)
    monkeypatch.setattr(running, "reference_driver", trainer.driver)
    return trainer


def collected():
    found = matrix("collect --plan plan.json results --json --threshold 0")
    return [f"{job['status']} {job['reason']}".strip() for job in found["jobs"]]


def test_it_carries_on_after_a_failure_and_resumes_what_has_no_verdict(trainer):
    trainer.fates = ["fail", UsageError("no GPU\nhere"), "pass"]
    assert trainer.run() == (1, [0, 1, 2])
    assert collected() == ["failed", "inconclusive ran: no GPU here", "passed"]
    trainer.fates = ["pass"] * 3
    assert trainer.run() == (1, [1])
    assert trainer.run("--retry-failed") == (0, [0])
    assert trainer.run() == (0, [])
    assert collected() == ["passed"] * 3


def test_an_error_of_ours_is_no_verdict_but_spares_the_other_jobs(trainer):
    trainer.fates[0] = KeyError("x")
    assert trainer.run() == (4, [0, 1, 2])
    assert collected()[0] == "inconclusive ran: An error in unscathed: KeyError('x')"


def test_other_code_runs_again_and_an_interruption_leaves_no_old_pass(here, trainer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(running, "source_digests", lambda: {"harness": "older"})
        trainer.run()
    trainer.fates[1] = KeyboardInterrupt()
    assert trainer.run() == (130, [0, 1])
    assert [status.split()[0] for status in collected()] == ["passed", "missing", "missing"]
    assert len(list(here.glob("results/earlier/*/*/result.json"))) == 2


def test_a_pass_on_another_device_runs_again(trainer, monkeypatch):
    trainer.run()
    monkeypatch.setenv("UNSCATHED_SWEEP_DEVICE", "cuda")
    assert trainer.run() == (0, [0, 1, 2])
    assert trainer.calls[-1][1] == "cuda"


def test_a_pass_that_does_not_say_how_it_was_run_runs_again(here, jobs, trainer):
    trainer.run()
    (here / "results" / jobs[1]["id"] / "options.json").unlink()
    assert trainer.run() == (0, [1])


def test_a_pass_on_another_cluster_runs_again(here, jobs, trainer):
    (here / "plan.json").write_text(json.dumps([jobs[0], {**jobs[1], "backend": "ray"}]))
    ran = [list(trainer.run(f"--address {head}:6379")[1]) for head in "aab"]
    assert ran == [[0, 1], [], [1]]


@pytest.mark.parametrize("key", ["runner", "image"])
def test_a_pass_does_not_answer_for_an_entry_that_was_edited_since(here, jobs, trainer, key):
    trainer.run()
    (here / "plan.json").write_text(json.dumps([{**jobs[0], key: "other"}]))
    assert f"its job_{key} is" in collected()[0]
    assert trainer.run() == (0, [0])


def test_the_address_reaches_only_jobs_on_ray(here, trainer):
    line = "custom --runner r --scenario no_failure --mode dp2 --backend local ray"
    local, ray = matrix(line)
    (here / "plan.json").write_text(json.dumps([local, {**ray, "runner": "other"}]))
    done = sweep(f"{RUN} --address head:6379 --timeout 9")
    assert trainer.calls == [("local", "auto", 9, None), ("ray", "auto", 9, "head:6379")]
    assert "every job runs on this machine" in done.stderr


def test_a_job_too_big_to_start_leaves_a_result(here):
    (job,) = matrix("custom --runner r --scenario no_failure --mode dp1024_tp4")
    assert sweep("run --out results --entry", json.dumps(job, indent=2)).exit_code == 3
    result = json.loads((here / "results" / job["id"] / "result.json").read_text())
    assert (result["job_id"], result["verdict"]) == (job["id"], "inconclusive")
    assert "too big for this machine" in result["checks"][0]["message"]


def test_a_job_that_another_sweep_is_running_is_left_alone(here, jobs, trainer):
    with folders.occupied(folder := here / "results" / jobs[0]["id"]):
        assert trainer.run() == (3, [1, 2])
        assert list(folder.iterdir()) == []


def test_a_result_that_cannot_be_stored_is_missing(trainer, monkeypatch):
    def store(*_):
        raise OSError("the disk is full")

    trainer.fates[0] = UsageError("no GPU.")
    monkeypatch.setattr(running.Result, "store", store)
    assert "no GPU. No result was stored: the disk is full" in sweep(RUN).stdout


def test_a_users_folder_is_not_touched(here, jobs, trainer):
    (notes := here / "results" / jobs[2]["id"] / "notes").mkdir(parents=True)
    assert "is not the folder of a run" in refusal(RUN)
    assert notes.exists()
    assert trainer.seeds == []


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("run --out results", "either --plan FILE or --entry JSON"),
        (f"{RUN} --entry {{}}", "either --plan FILE or --entry JSON"),
        ("run --out results --entry {", "--entry, line 1: this is not valid YAML"),
        ("run --out results --entry {}", "--entry, line 1: `id` is missing"),
        ("run --plan plan.json --out a.yaml", "a.yaml is a file"),
        (f"{RUN} --timeout 0", "more than 0 seconds"),
    ],
)
def test_wrong_usage_is_refused(jobs, line, reason):
    assert reason in refusal(line)


def test_the_id_survives_verify_but_a_replay_does_not_claim_it(here, jobs, monkeypatch):
    def verified_id():
        assert CliRunner().invoke(app, ["verify", str(folder)]).exit_code == 0
        return json.loads((folder / "result.json").read_text())["job_id"]

    folder = SyntheticRun(here / "run").write()
    assert verified_id() is None
    parse_entry(json.dumps(jobs[0])).options().store(folder / "options.json")
    assert verified_id() == jobs[0]["id"]
    monkeypatch.setattr(
        reference, "describe_job", lambda *_, **__: {"notes": [], "data_digest": ""}
    )
    assert reference.replay_driver(folder, None).options.job_id is None
