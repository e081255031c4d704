"""Running small real jobs, and reading what they record."""

import json
import sys
import textwrap
import time

from unscathed.execution.backends.choice import BackendChoice, usual_backend
from unscathed.execution.jobs.declared import PhaseRun
from unscathed.execution.nodes.cluster import Cluster
from unscathed.harness import Phase
from unscathed.harness.scenarios.planning import make_plan
from unscathed.modes import resolve_mode

UNSCATHED = [sys.executable, "-m", "unscathed.harness"]
_PATIENCE_S = 300


def python(script, *arguments):
    return [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]


def open_cluster(mode="dp2"):
    """On the backend that the tests were asked to use."""
    return Cluster(
        BackendChoice.checked(usual_backend(), None).open(resolve_mode(mode, model=None))
    )


def run_phase(command, folder, faults=(), side="target", mode="dp1", steps=3, **limits):
    layout = resolve_mode(mode, model=None)
    (phase,) = make_plan("job", layout, [Phase("train", steps=steps, faults=faults)]).phases
    with open_cluster(mode) as cluster:
        limits = {"timeout_s": _PATIENCE_S, **limits}
        return PhaseRun(command, layout, folder, side, phase, cluster, **limits).run()


def events(folder, kind=None):
    """A phase's whole lines in order, also while it is being written."""
    texts = [path.read_text() for path in folder.glob("events/*.jsonl")]
    lines = [json.loads(line) for text in texts for line in text.split("\n")[:-1]]
    return sorted((e for e in lines if kind in (None, e["event"])), key=lambda e: e["seq"])


def eventually(condition):
    """Wait for something in another process that has no event to wait on."""
    deadline = time.monotonic() + _PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def check_named(result, name):
    """One check of a result.json."""
    [check] = [check for check in result["checks"] if check["name"] == name]
    return check
