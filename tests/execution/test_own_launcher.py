"""Jobs of several ranks under a launcher of their own, as with torchrun."""

import pytest

from support.jobs import events, python, run_phase
from unscathed.faults import Fault

# Runs the ranks one after another, so that the order of their events is fixed.
LAUNCHER = """
    import os, subprocess, sys
    worker, tries = sys.argv[1], int(sys.argv[2])
    for number in range(tries):
        env = [{**os.environ, "RANK": rank, "TRY": str(number)} for rank in "10"]
        if not any([subprocess.call([sys.executable, "-c", worker], env=e) for e in env]):
            sys.exit(0)
    sys.exit(1)
"""
WORKER = """
    import os, signal
    from unscathed import probe
    again = os.environ["TRY"] != "0"
    {before}
    probe.resumed(0)
    {after}
    probe.begin_step(0)
    probe.metric("loss", 1)
    probe.point("before_allreduce")
    probe.commit()
"""
KILL = [Fault("kill", step=0)]


def job(tries, before="", after=""):
    return python(LAUNCHER, python(WORKER.format(before=before, after=after))[-1], tries)


def test_each_of_its_restarts_is_a_new_attempt_for_every_rank(tmp_path):
    faults = [*KILL, Fault("kill", step=0, attempt=1)]
    assert run_phase(job(3), tmp_path, faults, mode="dp2").finished
    reports = [(e["cell"], e["attempt"]) for e in events(tmp_path, "evidence")]
    assert reports == [(cell, attempt) for attempt in range(3) for cell in (1, 0)]
    assert len(events(tmp_path, "launch")) == 1


def test_a_survivors_commit_does_not_stop_the_recovery_clock(tmp_path):
    # The clock may run out before that commit, but it must run out.
    hanging = job(2, before="again and signal.pause()")
    ending = run_phase(hanging, tmp_path, KILL, mode="dp2", recovery_limit_s=1, timeout_s=120)
    assert ending.outcome == "stalled"


def test_a_launcher_with_no_restarts_is_launched_again(tmp_path):
    assert run_phase(job(1), tmp_path, KILL, mode="dp2").finished
    assert len(events(tmp_path, "launch")) == 2


@pytest.mark.parametrize("where", ["before", "after"])
def test_a_restart_that_crashes_is_not_covered_up(tmp_path, monkeypatch, where):
    if where == "before":
        monkeypatch.setenv("TORCHELASTIC_MAX_RESTARTS", "1")
    ending = run_phase(job(2, **{where: "assert not again"}), tmp_path, KILL, mode="dp2")
    assert ending.message.startswith("the job, which restarts itself, exited with code 1")
    assert len(events(tmp_path, "launch")) == 1


GLOG = "1225 08:00:00.000000 17 site-packages/torch/distributed/elastic/multiprocessing/api.py:9]"
LOST_PEER = "[rank0]: RuntimeError: [pair.cc:547] Connection closed by peer [127.0.0.1]:1"


@pytest.mark.parametrize(
    ("output", "code", "quoted"),
    [
        (["[rank1]: KeyError: 'step'", LOST_PEER], 1, "[rank1]: KeyError: 'step'"),
        (["step 1", "no checkpoint to load"], 1, "no checkpoint to load"),
        (["step 1", LOST_PEER], -9, "failed (exitcode: -9) local_rank: 1"),
    ],
)
def test_the_jobs_own_error_is_quoted_and_not_torchruns_report(tmp_path, output, code, quoted):
    log = [
        *output,
        f"W{GLOG} Sending process 18 closing signal SIGTERM",
        f"E{GLOG} failed (exitcode: {code}) local_rank: 1",
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
        "=" * 60,
    ]
    ending = run_phase(python("import sys; sys.exit(sys.argv[1])", "\n".join(log)), tmp_path)
    assert ending.message.endswith(quoted)
