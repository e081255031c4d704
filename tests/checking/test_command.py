"""The command's ways of refusing and ending, on jobs that need no torch."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support.jobs import UNSCATHED

SLEEPER = "import sys, time; open(sys.argv[2], 'w').close(); time.sleep(9999)"


@pytest.fixture
def unscathed(runs, family, tmp_path):
    def run(*arguments):
        command = [*UNSCATHED, "check", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=family.env, cwd=tmp_path)
        assert "Traceback" not in done.stderr
        assert family.alive() == []
        return done

    return run


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Give either"),
        (["--", "true"], "has no {out}"),
        (["--", "true {out}"], "each argument on its own"),
        (["--budget", "0", "--", "true", "{out}"], "above 0"),
        (["--budget", "nan", "--", "true", "{out}"], "above 0"),
        (["--plans", "0", "--", "true", "{out}"], "1 or more"),
        (["--contract", "lossy", "--", "true", "{out}"], "two or more"),
        (["--job", "absent.yaml"], "Cannot read absent.yaml"),
    ],
)
def test_wrong_usage_is_refused_before_anything_is_made(unscathed, runs, arguments, words):
    done = unscathed(*arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert not runs.exists()


def test_a_folder_with_other_files_is_left_alone(unscathed, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert unscathed("--out", tmp_path, "--", "true", "{out}").returncode == 2
    assert os.listdir(tmp_path) == ["thesis.txt"]


def test_the_budget_ends_a_baseline(unscathed):
    done = unscathed("--budget=1", "--json", "--", sys.executable, "-c", SLEEPER, "{out}", "began")
    assert done.returncode == 3
    assert "raise --budget" in json.dumps(json.loads(done.stdout)["checks"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_command(runs, family, tmp_path, number):
    os.mkfifo(began := tmp_path / "began")
    command = [*UNSCATHED, "check", "--", sys.executable, "-c", SLEEPER, "{out}", began]
    with subprocess.Popen(command, env=family.env, stderr=subprocess.DEVNULL) as process:
        began.read_text()
        started = [member for member in family.alive() if member.pid != process.pid]
        process.send_signal(number)
    assert len(started) >= 2
    for member in started:
        member.wait()


def test_the_job_keeps_its_own_sitecustomize_and_gets_its_services(unscathed, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("import builtins; builtins.greeting = 'hello'")
    (tmp_path / "serve.py").write_text(
        "import socket, sys, time\n"
        "server = socket.create_server(('127.0.0.1', int(sys.argv[1])))\n"
        "print('serving')\n"
        "time.sleep(9999)"
    )
    (tmp_path / "job.py").write_text(
        "import os, socket, sys\n"
        "socket.create_connection(('127.0.0.1', int(os.environ['PORT'])))\n"
        "open(sys.argv[1] + '/' + greeting + sys.argv[2], 'w')"
    )
    (tmp_path / "job.yaml").write_text(
        f"command: {sys.executable} job.py {{out}} {{replica}}\nreplicas: 2\n"
        "env: {PYTHONPATH: own, PORT: '{port:a}'}\n"
        f"services:\n- command: {sys.executable} serve.py {{port:a}}\n"
        "  ready: {port: a, output: serving}"
    )
    assert "No step was observed" in unscathed("--job=job.yaml", "--out=run").stdout
    assert sorted(os.listdir(tmp_path / "run/baseline/1/out")) == ["hello0", "hello1"]


def test_a_service_that_dies_is_named(unscathed, tmp_path):
    text = "command: true {out}\nservices: [{command: 'false', ready: {port: a}}]"
    (tmp_path / "job.yaml").write_text(text)
    done = unscathed("--job=job.yaml")
    assert (done.returncode, "service false exited with code 1" in done.stderr) == (2, True)


def test_the_fixture_fails_a_test_that_does_not_pass(check_job):
    with pytest.raises(pytest.fail.Exception, match="INCONCLUSIVE"):
        check_job(["true", "{out}"])
