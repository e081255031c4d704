"""The emulated GPUs, held against what a job may expect of real ones."""

import ast
import json
import os
import subprocess
import sys

from support.checks import EMULATED

SCRIPT = EMULATED.with_name("cuda_behaviour.py")
FUNCTIONS = (node for node in ast.parse(SCRIPT.read_text()).body if hasattr(node, "name"))
CASES = [function.name for function in FUNCTIONS if not function.name.startswith("_")]


def test_it_behaves_as_cuda_does(tmp_path):
    report = tmp_path / "outcomes.json"
    env = {**os.environ, "PYTHONPATH": str(EMULATED), "GLOO_SOCKET_IFNAME": "lo"}
    env.pop("CUDA_VISIBLE_DEVICES", None)
    subprocess.run([sys.executable, SCRIPT, report, *CASES], env=env, check=True)
    outcomes = json.loads(report.read_text())
    assert len(outcomes) == len(CASES) > 10
    assert not (wrong := "\n".join(filter(None, outcomes.values()))), wrong
