"""The clock does not decide: a search is whole, or its verdict says how far it came."""

import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.checks import in_ci
from support.jobs import UNSCATHED
from support.small_job import small_job
from unscathed.harness.results.junit import junit_xml
from unscathed.harness.search.checking.subject import UnmodifiedJob


def test_with_no_bound_every_plan_is_tried_however_long_it_takes(check, monkeypatch, capfd):
    learn = UnmodifiedJob.learn

    def a_day_later(self):
        self._began -= 86400
        return learn(self)

    monkeypatch.setattr(UnmodifiedJob, "learn", a_day_later)
    checked = check(small_job(), kinds=["preempt"])
    assert (bool(checked), checked.result.plans_tried, checked.result.untried) == (True, 3, ())
    assert "plans" not in str(checked).splitlines()[0]
    assert "s left" in capfd.readouterr().err


def test_a_bound_is_in_the_first_line_and_the_rest_is_skipped(check):
    checked = check(small_job(), plans=1)
    left = len(checked.result.untried)
    assert str(checked).splitlines()[0].endswith(f"(1 of {left + 1} plans)")
    suite = ElementTree.fromstring(junit_xml(checked.result)).find("testsuite")
    assert len(suite.findall("testcase/skipped")) == int(suite.get("skipped")) == left > 10


@pytest.mark.parametrize(
    ("resumed", "verdict", "code"),
    in_ci(0, [("", "inconclusive", 3), ("optimizer.state.clear()", "fail", 1)]),
)
def test_ctrl_c_gives_the_failures_so_far_or_else_inconclusive(
    family, tmp_path, resumed, verdict, code
):
    os.mkfifo(began := tmp_path / "began")
    setup = f"if (out.parent / 'target/2').exists(): open('{began}', 'w'); time.sleep(9999)"
    (tmp_path / "job.py").write_text(small_job(setup=setup, resumed=resumed))
    command = [*UNSCATHED, "check", "--cold", "--out=run", sys.executable, "job.py", "{out}"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=family.env, stdout=subprocess.PIPE, text=True
    ) as process:
        open(began).close()
        process.send_signal(signal.SIGINT)
        first_line = process.communicate()[0].splitlines()[0]
    assert (process.returncode, family.alive()) == (code, [])
    assert first_line.startswith(verdict.upper())
    assert "(1 of " in first_line
    assert json.loads((tmp_path / "run/result.json").read_text())["verdict"] == verdict
