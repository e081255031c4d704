"""What only Ray can do or get wrong. With `--backend ray` the other tests run on it as well."""

import contextlib
import json
import socket
import subprocess
import sys

import psutil
import pytest

from support import ray_service, two_machines
from support.jobs import UNSCATHED, check_named, events, eventually
from unscathed.core import UsageError
from unscathed.execution.backends.on_ray.backend import RayBackend
from unscathed.harness import run_scenario

pytestmark = pytest.mark.ray_only


def digests(record):
    return {
        (e["step"], e["cell"], e["rank"], entry["part"], entry["name"], entry.get("digest"))
        for e in events(record, "evidence")
        for entry in e["entries"]
    }


def nodes_of_cell(record, cell):
    """In order of time."""
    files = [path.read_text() for path in sorted(record.glob("events/process-*"))]
    own = [text for text in files if f'"cell":{cell},"rank":0,"shard"' in text]
    return [json.loads(text.partition("\n")[0])["node"] for text in own]


def test_both_backends_give_the_same_digests(unscathed, tmp_path):
    for backend in ("local", "ray"):
        flags = [f"--backend={backend}", f"--out={tmp_path / backend}", "--side=target"]
        assert unscathed("run", "no_failure", "--mode=dp2_tp2", "--steps=2", *flags).returncode == 0
    local, ray = (tmp_path / backend / "target/phase_a" for backend in ("local", "ray"))
    assert digests(local) == digests(ray) != set()
    assert [nodes_of_cell(ray, cell) for cell in (0, 1)] == [[0], [1]]


@pytest.mark.scheduled_only
@pytest.mark.parametrize("mode", ["dp4", "dp2_cp2_real_rollout"])
def test_on_a_shared_cluster_a_lost_node_is_left_standing(passes, mode):
    (fault,) = passes("custom", mode, "--fault=node_loss@step=1", "--steps=4")["faults"]
    assert fault["effect"] == "node 1 was lost: all that this run had on it was killed"


def test_its_own_cluster_stays_on_loopback_and_a_killed_nodes_cells_heal_on_another(
    family, tmp_path, monkeypatch
):
    monkeypatch.delenv("UNSCATHED_ADDRESS")
    flags = ["--mode=dp4", "--steps=4", "--fault=node_loss@step=1", f"--out={tmp_path}"]
    with subprocess.Popen([*UNSCATHED, "run", "custom", *flags], env=family.env) as process:
        eventually(lambda: events(tmp_path / "baseline/phase_a", "launch") or process.poll())
        listening = {c.laddr.ip for c in sockets_of(family) if c.status == psutil.CONN_LISTEN}
    assert process.returncode == 0
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert family.alive() == []
    record = tmp_path / "target/phase_a"
    assert events(record, "effect")[0]["what"] == "node 1 was lost: its raylet was killed"
    assert events(record, "fired")[0]["cells"] == [1, 3]
    for cell in (1, 3):
        before, after = nodes_of_cell(record, cell)
        assert before == 1 != after


@pytest.mark.scheduled_only
def test_a_pretrained_model_reaches_nodes_that_cannot_see_its_files(passes, tmp_path, monkeypatch):
    from support.pretrained import save_model

    monkeypatch.setenv("UNSCATHED_CACHE", str(tmp_path / "cache"))
    save_model(tmp_path / "llama", "llama")
    flags = ["--model", tmp_path / "llama", "--steps=4"]
    assert passes("with_failure", "dp2_real_rollout_dense", *flags)["contract"] == "exact"


def sockets_of(family):
    pids = {member.pid for member in family.alive()}
    return [connection for connection in psutil.net_connections() if connection.pid in pids]


def test_a_cluster_that_is_absent_is_an_error(unscathed, runs):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*nobody.getsockname())
        process = unscathed("run", "no_failure", "--mode=dp2", f"--address={address}")
    assert (process.returncode, "No Ray cluster answers" in process.stderr) == (2, True)


def test_a_mode_that_the_cluster_cannot_hold_is_an_error(unscathed):
    process = unscathed("run", "no_failure", "--mode=dp2048")
    assert (process.returncode, "too big for the Ray cluster" in process.stderr) == (2, True)


def test_a_cluster_of_one_node_cannot_lose_it(runs, monkeypatch):
    monkeypatch.setattr(RayBackend, "nodes", lambda self: [0])
    with pytest.raises(UsageError, match="needs a second node"):
        run_scenario("custom", "dp2", faults=["node_loss@step=1"])


def test_the_loss_of_ray_itself_is_an_error_and_no_verdict_on_the_job(family, tmp_path):
    command = [*UNSCATHED, "run", "no_failure", "--mode=dp2", "--steps=500", f"--out={tmp_path}"]
    with subprocess.Popen(command, env=family.env, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: events(tmp_path / "baseline/phase_a", "launch") or process.poll())
        for member in family.alive():
            with contextlib.suppress(psutil.Error):
                if "unscathed.execution.backends.on_ray.driver" in " ".join(member.cmdline()):
                    member.kill()
        assert "connection to the Ray cluster was lost" in process.communicate()[1]
    assert process.returncode == 2


@pytest.mark.scheduled_only
def test_a_spare_node_that_others_fill_is_passed_over(passes):
    script = """
import os, ray, sys
from ray.util import placement_group
ray.init(os.environ["UNSCATHED_ADDRESS"])
own = ray.get_runtime_context().get_node_id()
selector = [{"ray.io/node-id": f"!{own}"}]
ray.get(placement_group([{"CPU": 1}], bundle_label_selector=selector).ready())
print("full", flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other_user:
        assert b"full\n" in other_user.stdout
        assert passes("custom", "dp1", "--fault=node_loss@step=2", "--steps=4")["faults"]


@pytest.mark.scheduled_only
def test_a_cell_on_another_machine_heals_here_when_its_cable_is_pulled(family, tmp_path):
    record = tmp_path / "target/phase_a"
    with ray_service.running(on_two_machines=True) as address:
        flags = ["--mode=dp2_tp2", "--steps=12", f"--address={address}", f"--out={tmp_path}"]
        # The fault only makes the job wait for its heals.
        command = [*UNSCATHED, "run", "custom", "--fault=slow@steps=1", *flags]
        with subprocess.Popen(command, env=family.env) as process:
            eventually(lambda: events(record, "commit") or process.poll() is not None)
            two_machines.ip(f"link set {two_machines.CABLE} down")
    result = json.loads((tmp_path / "result.json").read_text())
    wrong = {c["name"]: c["message"] for c in result["checks"] if c["verdict"] == "fail"}
    assert "cell 1 was lost" in wrong.pop("fired")
    assert (wrong, check_named(result, "replicas")["verdict"]) == ({}, "pass")
    assert nodes_of_cell(record, 1) == [1, 0]
