"""The contract of a backend. `--backend ray` holds Ray to it."""

import contextlib
import math
import os
import queue
import signal
import threading
from types import SimpleNamespace

import psutil
import pytest

from support import entries
from support.jobs import events, eventually, open_cluster, python, run_phase
from unscathed.execution.backends.local import LocalBackend
from unscathed.execution.backends.on_ray.host import fingerprint
from unscathed.execution.nodes.cluster import Cluster
from unscathed.execution.nodes.launcher import Launcher


@pytest.fixture(autouse=True)
def _entries(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(entries.__file__), prepend=os.pathsep)


class Job:
    def __init__(self, session, logs):
        self.exits = queue.SimpleQueue()
        self.launcher = Launcher(str(session.endpoint), lambda *report: self.exits.put(report))
        self._logs = logs

    def start(self, name, entry="entries:report", place=0, **argument):
        return self.launcher.start(entry, {"text": name, **argument}, name=name, place=place)

    def log(self, name):
        path = self._logs / f"{name}.log"
        return eventually(
            lambda: path.exists() and path.read_text().endswith("\n") and path.read_text()
        )


@pytest.fixture
def cluster():
    with open_cluster() as cluster:
        yield cluster


@pytest.fixture
def job(cluster, tmp_path):
    with cluster.session(tmp_path) as session:
        job = Job(session, tmp_path)
        yield job
        job.launcher.close()


def test_ranks_are_forks_of_one_import(job):
    handles = {job.start("a"), job.start("b")}
    assert {job.exits.get(), job.exits.get()} == {(handle, 0) for handle in handles}
    (_, agent_a, pid_a), (_, agent_b, pid_b) = job.log("a").split(), job.log("b").split()
    assert agent_a == agent_b
    assert len({agent_a, pid_a, pid_b}) == 3


def test_a_kill_is_reported(job):
    handle = job.start("a", wait=True)
    job.launcher.kill(handle)
    assert job.exits.get() == (handle, -signal.SIGKILL)


@pytest.mark.parametrize(
    ("entry", "error"), [("entries:fail", "no luck"), ("absent:main", "No module named 'absent'")]
)
def test_an_error_reaches_the_ranks_log(job, entry, error):
    assert (job.start("a", entry), 1) == job.exits.get()
    assert error in job.log("a")


def test_ranks_end_with_their_job(job):
    job.start("a", wait=True)
    pid = int(job.log("a").split()[2])
    job.launcher.close()
    eventually(lambda: not psutil.pid_exists(pid))


def test_a_lost_agent_takes_its_ranks_and_is_replaced(job):
    handle = job.start("a", wait=True)
    _, agent, pid = job.log("a").split()
    os.kill(int(agent), signal.SIGKILL)
    assert job.exits.get() == (handle, None)
    eventually(lambda: not psutil.pid_exists(int(pid)))
    assert (job.start("b"), 0) == job.exits.get()


def test_a_lost_node_takes_its_ranks_and_its_place_gets_another(cluster, job):
    handle = job.start("a", place=1, wait=True)
    _, agent, pid = job.log("a").split()
    cluster.lose(cluster.node_of(0))
    assert job.exits.get() == (handle, None)
    eventually(lambda: not psutil.pid_exists(int(pid)))
    assert (job.start("b", place=1), 0) == job.exits.get()
    assert job.log("b").split()[1] != agent


def test_a_node_holds_a_rank_that_has_not_said_who_it_is(cluster, job):
    job.start("a", place=3, wait=True)
    job.log("a")
    assert cluster.places_on(cluster.node_of(0)) == {3}


class WithoutNodes(LocalBackend):
    def __init__(self):
        super().__init__()
        self.is_asked = threading.Event()

    def nodes(self):
        self.is_asked.set()
        return []


def test_a_job_can_leave_while_its_ranks_wait_for_a_node(tmp_path, monkeypatch):
    monkeypatch.setattr("unscathed.execution.nodes.cluster._AGENT_START_SECONDS", math.inf)
    with Cluster(backend := WithoutNodes()) as cluster, cluster.session(tmp_path) as session:
        Job(session, tmp_path).start("a")
        backend.is_asked.wait()
    assert session.ranks_started == 0


def test_nothing_outlives_the_cluster(tmp_path):
    with open_cluster() as cluster:
        job = Job(cluster, tmp_path)
        job.start("a", wait=True)
        job.start("b", place=1)
        job.exits.get()
        processes = [p for p in psutil.process_iter() if is_agent_of(p, cluster)]
    assert processes
    assert not any(process.is_running() for process in processes)


def is_agent_of(process, cluster):
    with contextlib.suppress(psutil.Error):
        return process.environ().get("UNSCATHED_AGENT") == str(cluster.endpoint)


def test_a_killed_ranks_record_and_log_come_back(tmp_path):
    script = """
        import queue
        from unscathed.execution.nodes.launcher import open_launcher
        exits = queue.SimpleQueue()
        with open_launcher(lambda *report: exits.put(report)) as launcher:
            launcher.start("entries:record_and_die", {}, name="rank", place=1)
            assert exits.get()[1] == -9
    """
    assert run_phase(python(script), tmp_path).finished
    assert events(tmp_path, "evidence")[0]["metrics"] == [["last words", "1.0"]]
    assert (tmp_path / "logs/rank.log").read_text() == "about to die\n"


def test_the_fingerprint_covers_the_trainer(tmp_path, monkeypatch):
    source = tmp_path / "trainer/rank/entry.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(
        "importlib.util.find_spec",
        lambda name: SimpleNamespace(origin=tmp_path / name.split(".")[1] / "__init__.py"),
    )
    source.write_text("old")
    before = fingerprint()
    source.write_text("new")
    assert fingerprint() != before


SUPERVISOR = """
    import os, queue, sys
    from unscathed.execution.nodes.launcher import open_launcher, was_restarted
    exits = queue.SimpleQueue()
    with open_launcher(lambda *report: exits.put(report)) as launcher:
        launcher.start("entries:report", {"text": "hello"}, name="rank", place=0)
        exits.get()
    if not was_restarted():
        os.kill(os.getpid(), 9) if sys.argv[1] == "killed" else sys.exit(1)
"""


@pytest.mark.parametrize(
    ("how", "side", "launches"),
    [("killed", "target", 2), ("gave up", "target", 1), ("killed", "baseline", 1)],
)
def test_only_a_targets_supervisor_that_was_killed_is_restarted(tmp_path, how, side, launches):
    ending = run_phase(python(SUPERVISOR, how), tmp_path / "run", side=side)
    assert (len(events(tmp_path / "run", "launch")), ending.finished) == (launches, launches == 2)
