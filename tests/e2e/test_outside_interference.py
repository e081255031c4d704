"""Signals from outside, which no plan knows of."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from support.checks import in_ci
from support.jobs import UNSCATHED, events, eventually, python
from unscathed.execution import get_common_train_args, get_ft_args
from unscathed.modes import resolve_mode


def start(family, out, *flags):
    command = [*UNSCATHED, "run", "no_failure", "--mode=dp2", f"--out={out}", *flags]
    return subprocess.Popen(
        command,
        env=family.env,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def rank_of_cell_1(folder):
    for path in sorted(folder.glob("events/process-*"), reverse=True):
        if '"cell":1,"rank":0' in (text := path.read_text()):
            return json.loads(text.partition("\n")[0])["pid"]
    return None


@pytest.mark.parametrize("number", in_ci(1, [signal.SIGKILL, signal.SIGINT, signal.SIGTERM]))
def test_an_interrupted_harness_leaves_its_evidence_and_no_process(family, tmp_path, number):
    with start(family, tmp_path, "--steps=100000", "--side=target") as process:
        eventually(lambda: events(tmp_path / "target/phase_a", "commit"))
        listening = [
            connection.laddr.ip.removeprefix("::ffff:")
            for member in family.alive()
            for connection in member.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        os.killpg(process.pid, number)
        assert "Traceback" not in process.stderr.read()
    assert set(listening) == {"127.0.0.1"}
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    eventually(lambda: not family.alive())
    assert subprocess.run([*UNSCATHED, "verify", tmp_path]).returncode == 3


@pytest.mark.scheduled_only
def test_a_killed_supervisor_is_restarted_and_the_run_still_equals_the_baseline(family, tmp_path):
    target = tmp_path / "target/phase_a"
    with start(family, tmp_path, "--steps=60") as process:
        eventually(lambda: events(target, "commit"))
        header = (target / "events/process-0001.jsonl").read_text().partition("\n")[0]
        os.kill(json.loads(header)["pid"], signal.SIGKILL)
        assert "starting the command again" in process.stderr.read()
    assert process.returncode == 0
    assert len(events(target, "resumed")) == 2


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.scheduled_only)]
)
def test_an_unplanned_loss_heals_while_the_survivor_trains_on(family, tmp_path, number):
    harness = """
        import sys
        from unscathed.execution import run_training
        from unscathed.modes import resolve_mode
        run_training(sys.argv[2:], resolve_mode("dp2"), dump_dir=sys.argv[1])
    """
    mode = resolve_mode("dp2")
    job = [*get_common_train_args(mode, steps=100_000), *get_ft_args(mode), "--hang-limit=5"]
    with subprocess.Popen(python(harness, tmp_path, *job), env=family.env) as process:
        try:
            eventually(lambda: events(tmp_path, "commit"))
            os.kill(eventually(lambda: rank_of_cell_1(tmp_path)), number)
            (heal,) = eventually(lambda: events(tmp_path, "heal"))
        finally:
            process.kill()
    (shrink,) = events(tmp_path, "shrink")
    assert (shrink["cell"], heal["cell"]) == (1, 1)
    assert ("made no progress" in shrink["reason"]) == (number == signal.SIGSTOP)
    assert [0] in [commit["cells"] for commit in events(tmp_path, "commit")]


@pytest.mark.scheduled_only
def test_two_runs_side_by_side(family, runs):
    command = [*UNSCATHED, "run", "with_failure", "--mode=dp2", "--steps=4"]
    both = [subprocess.Popen(command, env=family.env) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert len(list(runs.glob("*/result.json"))) == 2


@pytest.mark.scheduled_only
def test_the_trainer_runs_by_hand_exits_after_n_steps_and_resumes(family, tmp_path):
    train = [
        sys.executable,
        "-m",
        "unscathed.trainer",
        "train",
        "--mode=dp2",
        "--cells=2",
        "--steps=9",
    ]
    train += ["--exit-after=2", f"--save={tmp_path}"]
    subprocess.run(train, env=family.env, check=True)
    subprocess.run([*train, f"--load={tmp_path}"], env=family.env, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["step_2", "step_4"]
    assert family.alive() == []
