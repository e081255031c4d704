"""`check --nodes` on each backend, against the real programs."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import checks, slurm_cluster
from support.isolation import ISOLATED, ISOLATED_AS_ROOT
from unscathed.comparison import verify

SUPPORT = Path(slurm_cluster.__file__).parent
NODE_JOB = [
    sys.executable,
    str(SUPPORT / "node_job.py"),
    *["{out}", "{node}", "{nodes}", "{master}", "{port}"],
]
CLUSTERS = {
    "local": [],
    "ray": ISOLATED,
    "slurm": [*ISOLATED_AS_ROOT, sys.executable, slurm_cluster.__file__],
}
needs_slurm = pytest.mark.skipif(not slurm_cluster.can_run(), reason="it takes root, and Slurm")
BACKENDS = ["local", "ray", pytest.param("slurm", marks=needs_slurm)]
nightly = pytest.mark.scheduled_only


@pytest.fixture
def check(tmp_path, family):
    def run(backend, flags, command, within=None, nodes=2):
        folder, within = tmp_path / "evidence", CLUSTERS[backend] if within is None else within
        options = f"--nodes={nodes}", f"--backend={backend}", f"--out={folder}", *flags.split()
        done = subprocess.run(
            [*within, sys.executable, "-m", "unscathed.harness", "check", *options, "--", *command],
            env={**family.env, "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
        )
        assert not family.alive()
        assert "Traceback" not in done.stderr, done.stderr
        done.folder, done.said = folder, done.stdout + done.stderr
        return done

    return run


def logs(done, pattern):
    return "".join(
        path.read_text() for path in sorted(done.folder.glob(f"target/1/logs/{pattern}"))
    )


@nightly
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_sound_job_survives_lost_nodes_and_partitions_on_every_backend(check, backend):
    done = check(backend, "--kinds=node_loss,partition", [*NODE_JOB, "impatient"])
    assert done.returncode == 0, done.said
    covered = {family.family: family.covered for family in verify(done.folder).coverage}
    assert covered == {"lost nodes": 3, "partitions": 3}


@nightly
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_node_that_does_not_restore_its_optimizer_fails_on_every_backend(check, backend):
    done = check(backend, "--fault=node_loss@step=3,rank=1", [*NODE_JOB, "forgetful"])
    assert done.returncode == 1, done.said
    at = verify(done.folder).first_divergence
    assert (at.step, at.rank, at.part) == (2, 1, "optimizer")


@nightly
@pytest.mark.parametrize("backend", BACKENDS)
def test_two_sides_that_both_go_on_saving_fail_on_every_backend(check, backend):
    done = check(
        backend, "--fault=partition@step=3,rank=1", [*NODE_JOB, "impatient", "split-brain"]
    )
    assert done.returncode == 1, done.said
    assert "Both sides of the partition trained on: node 1 wrote draft-1" in done.said


@nightly
@needs_slurm
def test_slurm_preempts_with_its_signal_its_grace_time_and_its_requeue(check):
    done = check("slurm", "--fault=preempt@step=2", NODE_JOB)
    assert done.returncode == 0, done.said
    assert logs(done, "node-*-start-1.log").count("saved step 3 on the signal") == 2
    assert "on alpha after 1 requeues" in logs(done, "node-0-start-2.log")


@nightly
@needs_slurm
def test_too_few_nodes_in_slurm_is_an_error_that_queues_nothing(check):
    done = check("slurm", "", NODE_JOB, nodes=3)
    assert done.returncode == 2, done.said
    assert "--nodes is 3, but Slurm has 2 working nodes" in done.said


@nightly
@pytest.mark.skipif(not shutil.which("sinfo"), reason="it takes Slurm's commands")
def test_a_slurm_that_does_not_answer_is_an_error(check, tmp_path, monkeypatch):
    (config := tmp_path / "slurm.conf").write_text("ClusterName=none\nSlurmctldHost=localhost\n")
    monkeypatch.setenv("SLURM_CONF", str(config))
    done = check("slurm", "", NODE_JOB, within=ISOLATED)
    assert done.returncode == 2, done.said
    assert "sinfo" in done.said


def test_a_ray_that_does_not_answer_is_an_error(check):
    done = check("ray", "--address=127.0.0.1:6379", NODE_JOB)
    assert done.returncode == 2, done.said
    assert "No Ray cluster answers at 127.0.0.1:6379" in done.said


def torchrun(*flags):
    return [sys.executable, "-m", "torch.distributed.run", *flags]


@nightly
def test_torchrun_replaces_a_lost_node_through_its_rendezvous(check, monkeypatch):
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint={master}:{port}", "--rdzv-id=job"
    quick = "--rdzv-conf=keep_alive_interval=1"
    launch = torchrun("--nnodes={nodes}", "--max-restarts=2", *rendezvous, quick)
    job = [*launch, str(checks.EXAMPLES / "elastic.py"), "--out={out}"]
    done = check("local", "--fault=node_loss@step=4,rank=1", job)
    assert done.returncode == 0, done.said
    # Node 0's launcher has lived through it.
    assert logs(done, "node-1-start-2.log")
    assert not list(done.folder.glob("target/1/logs/node-0-start-2.log"))
