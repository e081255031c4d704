import functools
import os
import sys
import tempfile
import time
from pathlib import Path

import pytest

from support import checks
from unscathed.comparison import verify
from unscathed.comparison.verdicts import controls
from unscathed.core.faults.fault import Fault
from unscathed.core.record.search import REPEATS, Job, Replica
from unscathed.execution.guarding import Filter
from unscathed.execution.jobs.unmodified import Limits
from unscathed.harness.search.checking import subject as search
from unscathed.harness.search.checking.api import CheckedJob
from unscathed.harness.search.checking.out_folder import OutFolder
from unscathed.harness.search.checking.planner import plans_for
from unscathed.harness.search.checking.probe_installer import ProbeInstaller
from unscathed.harness.search.checking.recorder import Recorder
from unscathed.harness.search.checking.subject import Scope, UnmodifiedJob
from unscathed.harness.search.loop import Search


def _job(script, *arguments, replicas=1, faults=(), kinds=(), **options):
    command = (sys.executable, str(script), "{out}", *arguments)
    return Job(
        replicas=[Replica(command=command)] * replicas,
        folder=os.getcwd(),
        faults=tuple(map(Fault.parse, faults)),
        kinds=tuple(kinds),
        **options,
    )


@pytest.fixture(scope="session")
def _installer(tmp_path_factory):
    yield from _preloaded(tmp_path_factory.mktemp("installer"), _job(checks.PLANTED_JOB))


@pytest.fixture(scope="session")
def _emulating_installer(tmp_path_factory):
    job = _job(checks.PLANTED_JOB, emulate_cuda=True)
    yield from _preloaded(tmp_path_factory.mktemp("installer"), job)


def _preloaded(folder, job):
    """With torch imported once for all tests, and not twice for each."""
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        installer = ProbeInstaller(Path(scratch), Filter(sees_lookups=True))
        recorder = Recorder(job, installer, OutFolder(folder / "out"))
        recorder.run(folder / "run", Limits(checks.NO_HURRY_S))
        deadline = time.monotonic() + checks.NO_HURRY_S
        installer.learn_imports(recorder.last_shared, os.getcwd(), recorder.secrets)
        installer.preload(folder / "preloader.log", deadline)
        assert installer.is_preloading
        yield installer
        installer.close()


@pytest.fixture
def check(_installer, tmp_path, monkeypatch):
    return _checker(_installer, tmp_path, monkeypatch)


@pytest.fixture
def check_emulated(_emulating_installer, tmp_path, monkeypatch):
    checker = _checker(_emulating_installer, tmp_path, monkeypatch)
    return functools.partial(checker, emulate_cuda=True)


def _checker(installer, tmp_path, monkeypatch):
    """Checks a script, or the text of one, that takes its folder as its first argument."""

    def run(
        script,
        *arguments,
        plans=None,
        families=(),
        cold=False,
        repeats=1,
        jobs=1,
        proves=False,
        restart=None,
        **described,
    ):
        """With `families`, it has only the plans of those.

        To save time, no restart is cold, a failure is repeated once and its cause is not proved,
        unless asked otherwise.
        """

        def chosen_plans(*given):
            return [plan for plan in plans_for(*given) if plan.family in families or not families]

        if not cold:
            # Else a job that differs from itself would have the next test import torch again.
            monkeypatch.setattr(installer, "stop_preloading", lambda: None)
        monkeypatch.setattr(controls, "REPEATS", REPEATS[:repeats])
        if (plans or families) and not any("resume" in name or "read" in name for name in families):
            # No such plan strikes a resume, so it need not be looked at.
            monkeypatch.setattr(search, "lead_in", lambda *given: ())
        monkeypatch.setattr(search, "plans_for", chosen_plans)
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        if isinstance(script, str):
            text, script = script, folder.with_suffix(".py")
            script.write_text(text)
        job = _job(script, *arguments, **described)
        if restart:
            [replica] = job.replicas
            replica = replica.model_copy(update={"restart_command": (*replica.command, *restart)})
            job = job.model_copy(update={"replicas": (replica,)})
        chosen = {"plans" if isinstance(plans, list) else "max_plans": plans}
        chosen |= {"jobs": jobs, "proves_causes": proves}
        Search(UnmodifiedJob(installer, job, folder, Scope(**chosen, cold_restarts=cold))).run()
        return CheckedJob(verify(folder), folder)

    return run
