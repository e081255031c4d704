import os
import queue
import signal

import psutil
import pytest

from support.jobs import events, eventually, python, run_phase
from unscathed.execution.cluster import Cluster
from unscathed.execution.launcher import Launcher

ENTRIES = """
import os, signal
IMPORTED_BY = os.getpid()

def report(argument):
    print(argument["text"], IMPORTED_BY, os.getpid(), flush=True)
    if argument.get("wait"):
        signal.pause()

def fail(argument):
    raise ValueError("no luck")
"""


@pytest.fixture(autouse=True)
def _entries(tmp_path, monkeypatch):
    (tmp_path / "entries.py").write_text(ENTRIES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


class Job:
    def __init__(self, tenant, logs):
        self.exits = queue.SimpleQueue()
        self.launcher = Launcher(str(tenant.endpoint), lambda *report: self.exits.put(report))
        self._logs = logs

    def start(self, name, entry="entries:report", **argument):
        return self.launcher.start(entry, {"text": name, **argument}, name=name, place=0)

    def log(self, name):
        path = self._logs / f"{name}.log"
        return eventually(
            lambda: path.exists() and path.read_text().endswith("\n") and path.read_text()
        )


@pytest.fixture
def job(tmp_path):
    with Cluster() as cluster, cluster.tenant(tmp_path) as tenant:
        job = Job(tenant, tmp_path)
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


SUPERVISOR = """
    import os, queue, sys
    from unscathed.execution.launcher import open_launcher, was_restarted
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
