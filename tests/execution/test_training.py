import json
import os
import signal
import subprocess

import psutil
import pytest

from support.jobs import events, eventually, python, run_phase
from unscathed.core import UsageError
from unscathed.execution import run_training
from unscathed.faults import Fault
from unscathed.modes import FTTestMode

DP1 = FTTestMode()
LOOP = """
    from unscathed import probe
    for step in range(3):
        probe.begin_step(step)
        probe.metric("loss", step)
        probe.point("backward")
        probe.commit()
"""
# Leaves behind a process in a session of its own, whose parent is gone.
DAEMON = """
    import os, signal, sys
    started, say_started = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            print("daemon", os.getpid())
            os.write(say_started, b".")
            signal.pause()
        os._exit(0)
    os.read(started, 1)
    if sys.argv[1:] == ["hang"]:
        signal.pause()
"""


def log(folder):
    path = folder / "logs/job.log"
    return path.read_text() if path.exists() else ""


def test_arguments_reach_the_job_as_they_are(tmp_path):
    hostile = ["a b", "$(touch x)", "; exit 1", "*", ""]
    echo = python("import json, sys; print(json.dumps(sys.argv[1:]))", *hostile)
    assert run_training(echo, DP1, dump_dir=tmp_path).finished
    assert json.loads(log(tmp_path)) == hostile


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("python train.py", "is a list of arguments"),
        ([], "is a list of arguments"),
        (["python", 3], "holds 3"),
        (["no-such-program"], "no such executable"),
    ],
)
def test_a_wrong_command_is_refused_before_anything_is_written(tmp_path, command, reason):
    with pytest.raises(UsageError, match=reason):
        run_training(command, DP1, dump_dir=tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_record_is_never_overwritten(tmp_path):
    run_training(python("pass"), DP1, dump_dir=tmp_path)
    with pytest.raises(UsageError, match="already holds a record"):
        run_training(python("pass"), DP1, dump_dir=tmp_path)


def test_a_crash_keeps_its_evidence_and_says_why(tmp_path):
    ending = run_phase(python(LOOP + "    raise KeyError('step')"), tmp_path)
    assert ending.outcome == "crashed"
    assert ending.message.endswith("exited with code 1; logs/job.log ends with: KeyError: 'step'")
    assert len(events(tmp_path, "commit")) == 3
    assert len(events(tmp_path, "launch")) == 1


@pytest.mark.parametrize("kind", ["kill", "exit", "segfault"])
def test_a_fault_is_recorded_before_it_strikes_and_fires_once(tmp_path, kind):
    ending = run_phase(python(LOOP), tmp_path, [Fault(kind, step=1, point="backward")])
    assert ending.finished
    story = [
        (event["event"], event.get("step"), event.get("attempt"))
        for event in events(tmp_path)
        if event["event"] in ("launch", "fired", "commit")
    ]
    assert story == [
        *[("launch", None, None), ("commit", 0, 0), ("fired", None, None)],
        *[("launch", None, None), ("commit", 0, 1), ("commit", 1, 1), ("commit", 2, 0)],
    ]


def test_attempts_count_across_restarts(tmp_path):
    faults = [Fault("kill", step=0, point="step_start", attempt=attempt) for attempt in (1, 0, 3)]
    assert run_phase(python(LOOP), tmp_path, faults).finished
    assert [event["index"] for event in events(tmp_path, "fired")] == [1, 0]


def test_the_baseline_is_never_struck(tmp_path):
    faults = [Fault("kill", step=1, point="backward")]
    assert run_phase(python(LOOP), tmp_path, faults, side="baseline").finished
    assert events(tmp_path, "fired") == []


def test_a_job_that_crashes_on_resuming_is_not_restarted_again(tmp_path):
    script = "\n    import os; assert os.environ['UNSCATHED_RESTARTS'] == '0'" + LOOP
    ending = run_phase(python(script), tmp_path, [Fault("kill", step=1, point="backward")])
    assert ending.outcome == "crashed"
    assert len(events(tmp_path, "launch")) == 2


def test_a_hung_job_is_ended_at_its_deadline(tmp_path):
    ending = run_training(
        python("import signal; signal.pause()"), DP1, dump_dir=tmp_path, timeout_s=0.3
    )
    assert ending.outcome == events(tmp_path, "end")[0]["outcome"] == "deadline"


def test_a_job_that_hangs_after_a_fault_is_ended_at_the_recovery_limit(tmp_path):
    script = "\n    import os, signal; int(os.environ['UNSCATHED_RESTARTS']) and signal.pause()"
    faults = [Fault("kill", step=1, point="backward")]
    ending = run_phase(python(script + LOOP), tmp_path, faults, recovery_limit_s=0.3)
    assert ending.outcome == "stalled"


def test_what_a_finished_job_left_running_is_ended(tmp_path):
    assert run_training(python(DAEMON), DP1, dump_dir=tmp_path).finished
    assert not psutil.pid_exists(int(log(tmp_path).split()[1]))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_harness(tmp_path, family, number):
    harness = """
        import signal, sys
        from unscathed.execution import run_training
        from unscathed.modes import FTTestMode
        signal.signal(signal.SIGINT, signal.default_int_handler)
        run_training(sys.argv[2:], FTTestMode(), dump_dir=sys.argv[1])
    """
    command = python(harness, tmp_path, *python(DAEMON, "hang"))
    with subprocess.Popen(command, env=family.env, start_new_session=True) as process:
        eventually(lambda: "daemon" in log(tmp_path))
        assert len(family.alive()) >= 4
        os.killpg(process.pid, number)
    eventually(lambda: not family.alive())
    assert [e["outcome"] for e in events(tmp_path, "end")] == (
        ["interrupted"] if number == signal.SIGINT else []
    )
