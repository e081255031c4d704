"""What holds for all workflows. tests/e2e/test_sweep_workflow.py runs the sweep's."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from sweeps.github import OUT_OF_TIME, WorkflowRun
from sweeps.samples import matrix

ROOT = Path(__file__).parents[2]
WORKFLOWS = {path.name: path.read_text() for path in sorted(ROOT.glob(".github/workflows/*.yml"))}


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow_only_reads_pins_its_actions_and_expands_nothing_in_a_shell(name):
    workflow = yaml.safe_load(WORKFLOWS[name])
    assert workflow["permissions"] == {}
    for job in workflow["jobs"].values():
        assert job["permissions"] == {"contents": "read"}
        for step in job.get("steps", []):
            assert "${{" not in step.get("run", "")
            if action := step.get("uses"):
                assert re.fullmatch(r"actions/[\w-]+@[0-9a-f]{40}|\./", action)
                assert "checkout" not in action or step["with"]["persist-credentials"] is False


@pytest.mark.parametrize(
    ("code", "result", "evidence"),
    [(0, "success", []), (1, "failure", ["log"]), (OUT_OF_TIME, "cancelled", ["log"])],
)
def test_a_job_that_fails_or_runs_out_of_time_keeps_its_evidence(here, code, result, evidence):
    nox = f'#!/bin/sh\nmkdir -p "$OUT/a" && echo stuck > "$OUT/a/log"\nexit {code}'
    run = WorkflowRun(here, os.environ, online={"cpu"}, nox=nox)
    entry = json.dumps({"id": "a", "runner": "cpu", "image": ""})
    assert run.run("sweep-job.yml", {"entry": entry, "device": "cpu"}) == {"e2e": result}
    assert [path.name for path in run.artifacts.glob("evidence-a/a/*")] == evidence


def test_no_workflow_takes_a_timeout_for_a_failure():
    conditions = re.findall(r"if: (.*failure\(\).*)", "\n".join(WORKFLOWS.values()))
    assert conditions
    assert all("|| cancelled()" in condition for condition in conditions)


def test_a_sweep_job_stops_in_time_to_upload():
    job = yaml.safe_load(WORKFLOWS["sweep-job.yml"])["jobs"]["e2e"]
    (step,) = (step for step in job["steps"] if "./nox" in step.get("run", ""))
    assert step["timeout-minutes"] + 15 <= job["timeout-minutes"]


def test_the_sweeps_of_this_repository_can_be_planned(monkeypatch):
    monkeypatch.chdir(ROOT)
    dispatch = yaml.load(WORKFLOWS["sweep.yml"], yaml.BaseLoader)["on"]["workflow_dispatch"]
    assert matrix(dispatch["inputs"]["arguments"]["default"])
    scheduled = yaml.safe_load(WORKFLOWS["scheduled.yml"])["jobs"]["sweep"]["with"]["arguments"]
    assert matrix(scheduled.replace("gpu.yaml", "gpu.yaml .github/sweeps/cpu.yaml"))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [("", "must begin with"), ("run --out x", "must begin with"), ("custom 'a", "quotation")],
)
def test_only_a_generator_can_be_dispatched(arguments, reason):
    command = [sys.executable, ROOT / ".github/scripts/generate_matrix.py"]
    env = {**os.environ, "ARGUMENTS": arguments}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 2
    assert reason in done.stderr
