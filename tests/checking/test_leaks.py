"""Tokens and passwords reach no output and no file of a check."""

import json
import os
import subprocess
import sys

import pytest
import torch

from support.jobs import UNSCATHED
from support.small_job import small_job

# Made of pieces, so that the job's own text does not hold them.
OF_ITS_OBJECTS = """
class Schedule(torch.optim.lr_scheduler.LRScheduler):
    def __init__(self, config):
        self.config = config
        super().__init__(optimizer)

    def get_lr(self):
        return [0.1]

config = {"db_password": "FAKE" + "-of-a-dict", "handle": "FAKE" + "0123unnamed", "pin": 71717 * 3}
schedule = Schedule(config)
probe.track("config", config)
kept = {"given": [sys.argv, os.environ["DATABASE"], config["handle"]]}
(out / arguments[1]).touch()
print(*sys.argv, *os.environ.values(), config["db_password"], config["handle"])
"""


def leaks(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    assert paths
    # A digest may hold a few digits by chance, but not between quotes.
    texts = {path: bytes(path) + path.read_bytes() for path in paths}
    return [path for path, text in texts.items() if b"FAKE" in text or b'"215151"' in text]


@pytest.mark.parametrize("is_cold", [False, pytest.param(True, marks=pytest.mark.scheduled_only)])
def test_no_secret_is_stored_or_printed_and_a_replay_has_them_all(tmp_path, is_cold):
    resumed = 'raise KeyError([arguments[1][::-1], os.environ["SERVICE"], config["db_password"]])'
    (tmp_path / "job.py").write_text(small_job(setup=OF_ITS_OBJECTS, resumed=resumed))
    job = {
        "command": [sys.executable, "job.py", "{out}", "--hub-token", "FAKE-flag", "FAKE12345678"],
        "env": {"SERVICE": "FAKEservice123", "DATABASE": "postgres://me:FAKE-url@db/runs"},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    env = {
        **os.environ,
        "MY_API_KEY": "FAKE-inherited",
        "XDG_STATE_HOME": str(tmp_path / "a/state"),
    }

    def unscathed(*arguments, code=1):
        command = [*UNSCATHED, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=tmp_path)
        assert done.returncode == code, done.stdout + done.stderr
        assert "FAKE" not in done.stdout + done.stderr
        return done.stdout + done.stderr

    flags = ["--plans=1", *["--cold"] * is_cold]
    assert "KeyError: ['galf-EKAF', '***', '***']" in unscathed(
        "check", *flags, "--job=job.yaml", "--out=a/run"
    )
    (tmp_path / "job.yaml").unlink()
    assert "galf-EKAF" in unscathed("replay", "a/run", "--out=a/again")
    assert leaks(tmp_path / "a") == []
    assert torch.load(tmp_path / "a/run/baseline/1/out/state.pt")["step"] == 6

    env["XDG_STATE_HOME"] = str(tmp_path / "another machine")
    assert "only the user and the machine" in unscathed("replay", "a/run", code=2)


def test_a_job_that_dies_before_its_first_step_leaks_nothing(check):
    prepare = """
    def connect():
        import gzip
        password, api_key = "FAKE" + "-local", b"FAKE" + b"-bytes"
        (out / "packed.gz").write_bytes(gzip.compress(api_key))
        (out / "link").symlink_to(password)
        raise ValueError(password, api_key)
    connect()
    """
    checked = check(small_job(prepare=prepare))
    assert "ValueError: ('***', b'***')" in str(checked)
    assert leaks(checked.folder) == []
    assert os.listdir(out := checked.folder / "baseline/1/out") == ["packed.gz"]
    assert "held a secret" in (out / "packed.gz").read_text()


def test_a_string_that_is_lost_is_found_by_its_digest(check):
    setup = "progress = {'phase': 'FAKE'}\nprobe.track('progress', progress)"
    checked = check(small_job(setup=setup, after_step="progress['phase'] += 'x'"), plans=1)
    at = checked.result.first_divergence
    assert (at.name.endswith("phase"), at.description[:17]) == (True, "has another value")
    assert leaks(checked.folder) == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "python train.py --token FAKE-quoted {out}"],
        ["verify", "folder", "--token=FAKE-extra"],
        ["verify", "folder", "x\n::error::one ##[error]two"],
        ["verify", "x\n::error::one ##[error]two"],
        ["check", "sh", "-c", "echo '::error::one ##[error]two'; exit 1", "\n::error::{out}"],
        ["check", "--json", "sh", "-c", "echo '##[error]two'; exit 1", "{out}"],
    ],
)
def test_no_message_holds_a_secret_or_a_log_command(runs, arguments):
    done = subprocess.run([*UNSCATHED, *arguments], capture_output=True, text=True)
    said = done.stdout + done.stderr
    assert done.returncode in (2, 3)
    assert [text for text in ("FAKE", "::error::", "##[error]") if text in said] == []
    if "--json" in arguments:
        assert "##[error]two" in json.loads(done.stdout)["mode"]
