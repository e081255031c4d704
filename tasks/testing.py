"""The sessions that run pytest."""

import itertools
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from tasks import chromium, inputs
from tasks.cache import Cache, Task
from tasks.environments import MAIN, SANITIZED, Environment, for_python
from tasks.inputs import Facts
from tasks.shell import Session, TaskError, arguments_of, run
from tasks.suites import NEED_TORCH, SUITES, Suite
from tasks.trainers import TRAINERS

IN_PARALLEL = ("--numprocesses=2", "--dist=worksteal")
CLUSTER_CONTRACT = "tests/execution/test_cluster.py"
_A_HEAL = "tests/e2e/test_with_failure.py::test_it_heals_in_bf16"
_UNCACHED_BY = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTHONPATH")


def _task(name: str, suite: Suite, environment: Environment) -> Task:
    def facts() -> Facts:
        found = inputs.programs("bash", "sh", path=environment.search_path)
        found |= inputs.programs(*suite.programs, path=chromium.search_path())
        return found | inputs.variables(inputs.VARIABLES) | inputs.machine()

    return Task(name, suite.paths, facts, needs=(environment.task,), uncached_by=_UNCACHED_BY)


def unit_tasks(version: str) -> dict[Task, Suite]:
    environment = for_python(version)
    suites = [suite for suite in SUITES if environment is MAIN or suite.folder not in NEED_TORCH]
    return {_task(f"unit-{version}/{suite.name}", suite, environment): suite for suite in suites}


def sanitize_task() -> Task:
    return _task("sanitize", next(suite for suite in SUITES if suite.name == "core"), SANITIZED)


def unit(session: Session, version: str) -> None:
    environment, suites = for_python(version), unit_tasks(version)
    left_out = _leave_out_torch(session, "tests/") if environment is not MAIN else []

    # One process for all, since each would spend seconds importing torch.
    def test(due: list[Task]) -> None:
        passed = [f"--ignore={suite.folder}" for task, suite in suites.items() if task not in due]
        chosen = ["--ignore=tests/e2e", *passed, *left_out, "-m", "not hypothesis and not fuzz"]
        environment.compile_python(session, Path("packages"))
        _pytest(session, environment, [*chosen, *IN_PARALLEL])

    Cache().run(session, list(suites), test, partial=bool(arguments_of(session)))


def sanitize(session: Session) -> None:
    def test(due: list[Task]) -> None:
        # Python is not built with the sanitizer, so its runtime must be loaded first.
        libraries = [
            str(run(session, "c++", f"-print-file-name={name}", silent=True)).strip()
            for name in ("libasan.so", "libstdc++.so")
        ]
        if not all(Path(library).is_file() for library in libraries):
            raise TaskError("This needs GCC's libasan, which the compiler 'c++' does not have.")
        env = {
            "LD_PRELOAD": " ".join(libraries),
            "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
            "PYTHONMALLOC": "malloc",
        }
        # A report ends the process, so it must not be waiting in pytest's capture file.
        chosen = ["tests/core", "--capture=sys", *_leave_out_torch(session, "tests/core/")]
        _pytest(session, SANITIZED, chosen, env)

    Cache().run(session, [sanitize_task()], test, partial=bool(arguments_of(session)))


def e2e(session: Session) -> None:
    command = e2e_command(arguments_of(session))
    if command[:2] == ["pytest", "tests"]:
        chromium.provide(session)
    for trainer in TRAINERS if "--scheduled" in command else ():
        trainer.update(session)
    MAIN.compile_python(session, Path("packages"))
    MAIN.run(session, *command)


def ray(session: Session) -> None:
    _require_a_private_network()
    MAIN.compile_python(session, Path("packages"))
    chosen = [CLUSTER_CONTRACT, "tests/e2e/test_ray.py", _A_HEAL]
    MAIN.run(session, "pytest", "--backend", "ray", *chosen, *arguments_of(session))


def _require_a_private_network() -> None:
    command = ["unshare", "--map-root-user", "--net", "--mount", "true"]
    if not shutil.which("unshare") or subprocess.run(command).returncode:
        raise TaskError(
            "Ray is tested in a private network, which takes Linux, unshare and user namespaces. "
            "On Ubuntu, allow them: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
        )


def e2e_command(arguments: Sequence[str]) -> list[str]:
    words = [word for argument in arguments for word in argument.split("=", 1)]
    if "--entry" in words:
        return ["unscathed", "sweep", "run", *arguments]
    if ("--backend", "ray") in itertools.pairwise(words):
        # Each worker would start a cluster of its own, or compete for the one that is given.
        return ["pytest", "tests/e2e", CLUSTER_CONTRACT, *arguments]
    # A scheduled_only test may be in any folder.
    folder = "tests" if "--scheduled" in words else "tests/e2e"
    return ["pytest", folder, *IN_PARALLEL, *arguments]


def _leave_out_torch(session: Session, within: str) -> list[str]:
    names = [name for name in NEED_TORCH if name.startswith(within)]
    session.log("There is no torch here, so these are left out:\n  " + "\n  ".join(names))
    return [f"--deselect={name}" if "::" in name else f"--ignore={name}" for name in names]


def _pytest(
    session: Session,
    environment: Environment,
    chosen: Sequence[str],
    env: Mapping[str, str] | None = None,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "junit.xml")
        arguments = [*chosen, f"--junitxml={report}", *arguments_of(session)]
        environment.run(session, "pytest", *arguments, env=env)
        # The caller's arguments may ask for help, or send the report elsewhere.
        if report.exists() or not arguments_of(session):
            refuse_missing_modules(report)


def refuse_missing_modules(report: Path) -> None:
    skipped = [
        f"{case.get('classname')} {case.get('name')}".strip()
        for case in ElementTree.parse(report).iter("testcase")
        for skip in case.iter("skipped")
        if "could not import" in f"{skip.get('message')} {skip.text}"
    ]
    if skipped:
        raise TaskError(
            f"These were skipped for want of a module: {', '.join(skipped)}. "
            "Install it, or add them to NEED_TORCH in tasks/suites.py."
        )
