"""Running action.yml as GitHub would. The tests' environment stands in for the one it installs."""

import shlex
import sys
from pathlib import Path

import yaml

from sweeps.github import WorkflowRun, _expand_all, _is_due

ACTION = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())


class Outputs:
    """One that was never set is empty."""

    def __init__(self, values):
        vars(self).update(values)

    def __getattr__(self, name):
        return ""


class ActionRun(WorkflowRun):
    def __init__(self, folder, env):
        self.workspace, temp = folder / "checkout", folder / "temp"
        (self.workspace / ".git").mkdir(parents=True)
        python = temp / "unscathed-env/bin/python"
        python.parent.mkdir(parents=True)
        python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        python.chmod(0o755)
        places = {"RUNNER_TEMP": str(temp), "GITHUB_WORKSPACE": str(self.workspace)}
        super().__init__(folder, {**env, **places, "GITHUB_RUN_ID": "7"}, online=())

    def use(self, **given):
        """The exit code of the step that failed, or 0, and the Action's outputs."""
        inputs = {name: about["default"] for name, about in ACTION["inputs"].items()} | given
        _install, check, *uploads = ACTION["runs"]["steps"]
        context = {"inputs": inputs, "env": {}, "steps": {}}
        code = self._shell(self.workspace, check, context)
        context["steps"]["check"]["outputs"] = Outputs(context["steps"]["check"]["outputs"])
        for step in uploads:
            if _is_due(step, context, "failure" if code else "success"):
                self._upload_artifact(self.workspace, _expand_all(step["with"], context))
        values = {name: about["value"] for name, about in ACTION["outputs"].items()}
        return code, _expand_all(values, context)
