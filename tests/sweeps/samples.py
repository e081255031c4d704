"""A small sweep, and the command line in this process."""

import json
import shlex

from typer.testing import CliRunner

from unscathed.harness.cli.commands import app

RUNNERS = """\
h200: [h200_0, h200_1, h200_2]
h100: [h100_0]
"""
CONFIGS = """\
moe:
  runner: h200
  image: example/trainer:1.0
  scenarios: [with_failure, deterministic]
  modes: [dp2_cp2_tp2_ep2, dp2]
  backends: [local, ray]
  precisions: [bf16]
dense:
  runner: h200
  scenarios: [no_failure]
  modes: [dp2]
  seeds: [0, 1]
old:
  runner: h100
  scenarios: [no_failure]
  modes: [dp2]
soak:
  runner: h100
  scenarios: [random]
  modes: [dp4_cp2]
  scheduled-only: true
"""
FILES = "--config-files a.yaml --runner-config runners.yaml"


def sweep(line, *more):
    return CliRunner().invoke(app, ["sweep", *shlex.split(line), *more], catch_exceptions=False)


def matrix(line, *more):
    done = sweep(line, *more)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def refusal(line, *more):
    done = sweep(line, *more)
    assert (done.exit_code, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr
    return done.stderr


def report(folder, entry, verdict="pass", **changes):
    folder.mkdir(parents=True, exist_ok=True)
    result = {"format": 1, "verdict": verdict, "job_id": entry["id"]}
    result |= {"scenario": entry["scenario"], "mode": entry["mode"], **changes}
    (folder / "result.json").write_text(json.dumps(result))
