"""The faults that need the harness's help or leave their victim alive, on jobs without torch."""

import subprocess
from pathlib import Path

import pytest

from support.jobs import events, python, run_phase
from unscathed.faults import Fault

JOB = """
    import os, pathlib, signal, sys, time
    from unscathed import probe
    is_first = os.environ["UNSCATHED_RESTARTS"] == "0"
    {before}
    for step in range(3):
        probe.begin_step(step)
        {inside}
        probe.commit()
    probe.finish(3)
"""


def job(inside="pass", before="pass", *arguments):
    return python(JOB.format(before=before, inside=inside), *arguments)


def story(folder):
    told = ("launch", "fired", "effect", "saved")
    return [event["event"] for event in events(folder) if event["event"] in told]


@pytest.mark.parametrize("delay", [0.01, "random"])
@pytest.mark.parametrize("kind", ["kill", "preempt", "segfault"])
def test_a_timed_fault_strikes_a_rank_between_its_points(tmp_path, kind, delay):
    command = job("is_first and step == 1 and signal.pause()")
    assert run_phase(command, tmp_path, [Fault(kind, step=1, delay=delay)]).finished
    assert story(tmp_path) == ["launch", "fired", "launch"]


def test_a_timed_fault_that_comes_after_the_end_never_strikes(tmp_path):
    assert run_phase(job(), tmp_path, [Fault("kill", step=1, delay=3000)]).finished
    assert story(tmp_path) == ["launch"]


def test_a_job_that_leaves_in_order_on_sigterm_is_started_again(tmp_path):
    command = job(before="signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))")
    assert run_phase(command, tmp_path, [Fault("preempt", step=1, point="step_start")]).finished
    assert story(tmp_path) == ["launch", "fired", "launch"]


def test_a_job_with_no_supervisor_is_not_struck_in_its_place(tmp_path):
    fault = Fault("kill_supervisor", step=1, point="step_start")
    assert run_phase(job(), tmp_path, [fault]).finished
    assert story(tmp_path) == ["launch"]


def test_a_process_id_that_is_not_of_this_run_gets_no_signal(tmp_path, family):
    with subprocess.Popen(python("input()"), stdin=subprocess.PIPE, env=family.env) as bystander:
        harness = """
            import pathlib, sys
            from support.jobs import run_phase
            from unscathed.faults import Fault
            fault = Fault("kill_all", step=1, point="step_start")
            assert run_phase(sys.argv[2:], pathlib.Path(sys.argv[1]), [fault]).finished
        """
        command = job(before=f"os.getpid = lambda: {bystander.pid}")
        subprocess.run(
            python(harness, tmp_path, *command), check=True, cwd=Path(__file__).parents[1]
        )
        assert bystander.poll() is None
        bystander.kill()
    assert story(tmp_path) == ["launch"]


SAVE = """with contextlib.suppress(OSError), probe.saving(step + 1):
            print("a log line is no checkpoint " * 9)
            pathlib.Path(sys.argv[1], f"{is_first}{step}").write_bytes(bytes(1000))"""


@pytest.mark.parametrize(
    ("kind", "then"),
    [("torn_write", ["launch", "saved", "saved", "saved"]), ("disk_full", ["effect", "saved"])],
)
def test_a_write_is_cut_short_once(tmp_path, kind, then):
    command = job(SAVE, "import contextlib", tmp_path)
    assert run_phase(command, tmp_path / "run", [Fault(kind, step=1)]).finished
    assert story(tmp_path / "run") == ["launch", "saved", "fired", *then]
    assert [(tmp_path / f"True{step}").stat().st_size for step in (0, 1)] == [1000, 100]


def test_a_slow_stage_works_longer_for_as_many_steps_as_asked(tmp_path):
    work = """began = time.process_time(); probe.point("forward")
        while time.process_time() < began + 0.02: pass
        probe.point("backward"); print(time.process_time() - began > 0.5)"""
    fault = Fault("slow", step=1, point="forward", factor=40, steps=1)
    assert run_phase(job(work), tmp_path, [fault]).finished
    assert (tmp_path / "logs/job.log").read_text().split() == ["False", "True", "False"]


def test_a_heal_that_never_ends_meets_the_recovery_limit(tmp_path):
    command = job("probe.restart(step, 0); signal.pause()")
    assert run_phase(command, tmp_path, recovery_limit_s=0.3).outcome == "stalled"
