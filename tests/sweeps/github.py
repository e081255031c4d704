"""As much of GitHub Actions as the sweep's workflows use. Whatever else they hold is an error."""

import glob
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

GITHUB = Path(__file__).parents[2] / ".github"

# Installing is left out: the environment of the tests stands in for what it would make.
_INSTALL = "python -m pip install ."
_NOX = """#!/bin/bash
[ "$1 $2 $3" = "-s e2e --" ] && exec unscathed sweep run "${@:4}"
"""
# A step that exits with this stands for one that is still running at its job's time limit.
OUT_OF_TIME = 124


class Context(dict):
    def __getattr__(self, name):
        return _wrapped(self[name])


def _wrapped(value):
    return Context(value) if isinstance(value, dict) else value


def evaluate(expression, context):
    names = {name: _wrapped(value) for name, value in context.items()}
    names["fromJSON"] = lambda text: _wrapped(json.loads(text))
    names["toJSON"] = lambda value: json.dumps(value, indent=2)
    return eval(expression.replace("&&", " and ").replace("||", " or ").strip(), names)


def expand(text, context):
    if whole := re.fullmatch(r"\$\{\{([^}]*)\}\}", str(text)):
        return evaluate(whole[1], context)
    return re.sub(r"\$\{\{(.*?)\}\}", lambda part: str(evaluate(part[1], context)), str(text))


def _expand_all(values, context):
    return {name: expand(value, context) for name, value in values.items()}


def _is_due(unit, context, status):
    condition = unit.get("if", "True")
    if status != "success" and not re.search(r"(always|failure|cancelled)\(\)", condition):
        return False
    checks = {
        "always": lambda: True,
        "failure": lambda: status == "failure",
        "cancelled": lambda: status == "cancelled",
    }
    return evaluate(condition, {**context, **checks})


class WorkflowRun:
    """A job whose `runs-on` is not among `online` never starts."""

    def __init__(self, folder, env, online, nox=_NOX):
        self.folder, self.online, self.nox = folder, online, nox
        self.env = {**env, "PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}
        self.artifacts = folder / "artifacts"
        self.log = self.summary = ""

    def run(self, name, inputs):
        """Each job's result."""
        done = {}
        for key, job in yaml.safe_load((GITHUB / "workflows" / name).read_text())["jobs"].items():
            needs = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
            context = {"inputs": inputs, "needs": {need: done[need] for need in needs}}
            context["github"] = {"run_id": 1, "run_attempt": 1}
            is_ready = all(done[need]["result"] == "success" for need in needs)
            if not _is_due(job, context, "success" if is_ready else "failure"):
                done[key] = {"result": "skipped"}
            else:
                done[key] = (
                    self._fan_out(job, context) if "uses" in job else self._job(job, context)
                )
        return {key: job["result"] for key, job in done.items()}

    def _fan_out(self, job, context):
        assert job["strategy"]["fail-fast"] is False
        ((axis, entries),) = _expand_all(job["strategy"]["matrix"], context).items()
        results = set()
        for entry in entries:
            inputs = _expand_all(job["with"], {**context, "matrix": {axis: entry}})
            results |= set(self.run(Path(job["uses"]).name, inputs).values())
        return {"result": "success" if results == {"success"} else "failure"}

    def _job(self, job, context):
        if expand(job["runs-on"], context) not in self.online:
            return {"result": "failure"}
        assert _expand_all(job.get("container", {}), context).get("image", "") == ""
        workspace = Path(tempfile.mkdtemp(dir=self.folder))
        context = {**context, "env": _expand_all(job.get("env", {}), context), "steps": {}}
        status = "success"
        for step in job["steps"]:
            if not _is_due(step, context, status) or step.get("run") == _INSTALL:
                continue
            if "uses" in step:
                action = re.fullmatch(r"actions/(.*)@.*", step["uses"])[1].replace("-", "_")
                getattr(self, f"_{action}")(workspace, _expand_all(step["with"], context))
            elif code := self._shell(workspace, step, context):
                status = "cancelled" if code == OUT_OF_TIME else "failure"
        if status != "success":
            return {"result": status}
        return {"result": "success", "outputs": _expand_all(job.get("outputs", {}), context)}

    def _shell(self, workspace, step, context):
        scratch = Path(tempfile.mkdtemp(dir=self.folder))
        files = {name: scratch / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        for file in files.values():
            file.touch()
        env = {**self.env, **files, **context["env"], **_expand_all(step.get("env", {}), context)}
        command = ["bash", "-eo", "pipefail", "-c", expand(step["run"], context)]
        done = subprocess.run(command, cwd=workspace, env=env, capture_output=True, text=True)
        self.log += done.stderr + done.stdout
        self.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        lines = files["GITHUB_OUTPUT"].read_text().splitlines()
        context["steps"][step.get("id")] = {"outputs": dict(line.split("=", 1) for line in lines)}
        return done.returncode

    def _checkout(self, workspace, given):
        shutil.copytree(GITHUB, workspace / ".github")
        (workspace / "nox").write_text(self.nox)
        (workspace / "nox").chmod(0o755)

    def _setup_python(self, workspace, given):
        pass

    def _upload_artifact(self, workspace, given):
        for pattern in given["path"].splitlines():
            root = workspace / pattern.split("*")[0]
            for match in map(Path, glob.glob(str(workspace / pattern))):
                files = [match] if match.is_file() else filter(Path.is_file, match.rglob("*"))
                for file in files:
                    inside = file.name if file == root else file.relative_to(root)
                    copy = self.artifacts / given["name"] / inside
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, copy)

    def _download_artifact(self, workspace, given):
        target = workspace / given.get("path", "")
        if "name" in given:
            shutil.copytree(self.artifacts / given["name"], target, dirs_exist_ok=True)
        else:
            for artifact in self.artifacts.glob(given["pattern"]):
                shutil.copytree(artifact, target / artifact.name)
