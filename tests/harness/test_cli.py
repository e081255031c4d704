import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from support.jobs import UNSCATHED, python
from support.records import SyntheticRun
from unscathed.core.faults.kinds import FAULT_KINDS
from unscathed.harness.cli.commands import app


def unscathed(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.fixture
def run(tmp_path):
    return SyntheticRun(tmp_path / "a run")


def test_list_gives_every_kind_of_name():
    process = subprocess.run([*UNSCATHED, "list", "--json"], capture_output=True, check=True)
    listed = {
        kind: [row["name"] for row in rows] for kind, rows in json.loads(process.stdout).items()
    }
    assert listed["scenarios"] == [
        *("no_failure", "deterministic", "with_failure", "resize", "engine_failure"),
        *("convergence", "random", "straggler", "custom"),
    ]
    assert listed["modes"][:4] == ["dp2", "dp2_cp2_pp2", "dp2_cp2_tp2_ep2", "dp4_cp2"]
    assert listed["modes"][4:6] == ["dp2_cp2_real_rollout", "dp2_cp2_real_rollout_dense"]
    assert listed["modes"][6:] == ["6node_dp4_cp2_tp2_pp2_ep2_etp2"]
    assert listed["faults"] == list(FAULT_KINDS)
    assert {"kill", "power_loss", "start_cell"} < set(listed["faults"])
    assert len(listed["points"]) == 15
    text = unscathed("list").stdout
    assert all(name in text for names in listed.values() for name in names)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("with_faliure --mode dp2", "Did you mean 'with_failure'?"),
        ("with_failure --mode dp2_tp3", "splits 4 attention heads over tp=3"),
        ("with_failure --mode dp1", "needs that cell and another that survives"),
        ("with_failure --mode dp2 --steps 3", "needs --steps 4 or more"),
        ("no_failure --mode dp2 --steps 0", "needs --steps 1 or more"),
        ("no_failure --mode dp2 --steps 99999999999", "Use 1 to 10,000,000"),
        ("with_failure --mode dp2 --fault kill@step=1", "Use --fault with 'custom'"),
        ("with_failure --mode dp2 --model huge", "Unknown model 'huge'"),
        ("with_failure --mode dp2 --bug heal_without_optimiser", "'heal_without_optimizer'?"),
        ("custom --mode dp2 --fault node_loss@step=1", "Add --backend ray"),
        ("no_failure --mode dp2 --address 127.0.0.1:1", "Add --backend ray"),
        ("no_failure --mode dp2 --backend rey", "Did you mean 'ray'?"),
        ("no_failure --mode 0node_dp2 --dry-run", "cannot have 0 nodes"),
        ("custom --mode dp2", "needs a fault"),
        ("custom --mode dp2 --fault kill@step=1,cell=2", "the job has 2 cells"),
        ("custom --mode dp2 --fault kill@step=1,point=generate", "has no rollout engines"),
        ("custom --mode dp2 --fault start_cell@step=1", "nothing stops that cell"),
        ("custom --mode dp1 --fault stop_cell@step=1", "that cell is the last one"),
        ("custom --mode dp2 --fault kill@step=1 --fault kill@step=1,cell=1", "is given twice"),
    ],
)
def test_wrong_usage_is_explained_before_anything_starts(runs, arguments, reason):
    result = unscathed("run", *arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert reason in result.stderr
    assert not runs.exists()


def test_verify_passes_a_good_run_and_stores_its_result(run):
    result = unscathed("verify", run.write(), "--json")
    assert result.exit_code == 0
    stored = json.loads((run.folder / "result.json").read_text())
    assert stored == json.loads(result.stdout)
    assert (stored["format"], stored["verdict"], stored["contract"]) == (1, "pass", "exact")
    assert stored["faults"][0].items() >= {"kind": "exit", "step": 2, "fired": True}.items()


def test_a_failure_says_what_to_fix(run):
    state = run.report(step=3, cell=1, rank=0)["state"]
    for name in ("w/exp_avg", "w/exp_avg_sq"):
        state["optimizer", name, None][:] = 0
    result = unscathed("verify", run.write())
    assert result.exit_code == 1
    assert result.stdout.splitlines()[:5] == [
        "FAIL  demo  dp2_pp2",
        "  First divergence: step 3, cell 1 rank 0, right after its heal from cell 0",
        "  optimizer  w/exp_avg  is all zeros; 1 more like it",
        "  Equal at that point: weights, learning rate, inputs, gradients, samples",
        f"  Judge again: unscathed verify '{run.folder}'",
    ]


def test_missing_evidence_is_inconclusive_and_an_error_in_junit(run):
    assert unscathed("verify", run.write()).exit_code == 0
    (run.folder / "target/phase_b/events/cell0_rank0.jsonl").unlink()
    assert unscathed("verify", run.folder).exit_code == 3
    suite = ElementTree.parse(run.folder / "junit.xml").find("testsuite")
    assert suite.attrib.items() >= {"tests": "11", "errors": "10", "skipped": "1"}.items()
    assert json.loads((run.folder / "result.json").read_text())["verdict"] == "inconclusive"


def test_a_hostile_name_stays_text(run):
    name = "</failure>[red]\x1b[2J\x00\ud800&"
    run.report(step=3, cell=1, rank=0)["state"]["other", name, None] = "1"
    result = unscathed("verify", run.write())
    shown = "</failure>[red]\\x1b[2J\\x00\\ud800&"
    assert shown in result.stdout
    assert shown in ElementTree.parse(run.folder / "junit.xml").find(".//failure").get("message")
    assert json.loads(unscathed("verify", run.folder, "--json").stdout)["verdict"] == "fail"


@pytest.mark.parametrize("command", ["verify", "replay"])
@pytest.mark.parametrize(("name", "reason"), [("absent", "is not a folder"), (".", "no plan.json")])
def test_a_folder_that_is_no_run_is_refused(tmp_path, command, name, reason):
    result = unscathed(command, tmp_path / name)
    assert (result.exit_code, reason in result.stderr) == (2, True)
    assert not any(tmp_path.iterdir())


def test_an_error_of_our_own_never_looks_like_a_verdict(run, monkeypatch):
    monkeypatch.setattr("unscathed.harness.results.judging.verify", lambda *_: 1 / 0)
    result = unscathed("verify", run.write())
    assert (result.exit_code, result.stdout) == (4, "")


def test_verify_needs_no_torch(run):
    script = "import sys; sys.modules['torch'] = None; import unscathed.harness.__main__ as m"
    script += "; m.main()"
    assert subprocess.run(python(script, "verify", run.write())).returncode == 0


def test_a_backend_that_is_absent_is_an_error(runs, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    result = unscathed("run", "no_failure", "--mode=dp2", "--backend=ray")
    assert (result.exit_code, "needs Ray, which is not installed" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("mode", "nodes", "ranks"), [("6node_dp4_cp2_tp2_pp2_ep2_etp2", 4, 32), ("dp512_tp4", 1, 2048)]
)
def test_a_dry_run_places_a_mode_of_any_size_and_starts_nothing(runs, mode, nodes, ranks):
    arguments = ["run", "with_failure", "--mode", mode, "--dry-run"]
    placed = json.loads(unscathed(*arguments, "--json").stdout)["ranks"]
    assert len({(rank["node"], rank["gpu"]) for rank in placed}) == ranks
    assert sorted(rank["world_rank"] for rank in placed) == list(range(ranks))
    assert len({(rank["cell"], rank["node"]) for rank in placed}) == placed[-1]["cell"] + 1
    assert len({rank["node"] for rank in placed}) == nodes
    assert "cell 3 rank 1  tp1_pp0_cp0_ep0" in unscathed(*arguments).stdout
    assert not runs.exists()
