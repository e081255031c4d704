"""The task graph. Run it through ./nox; docs/development.md explains it, and tasks/ does the work.

Arguments after `--` go to pytest or to the benchmarks. `-- --force` skips nothing.
"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nox

sys.path.insert(0, str(Path(__file__).parent))

from tasks import chromium, linting, neon, packaging, resolving, testing
from tasks.environments import MAIN, OWN_PYTHON, SANITIZED, for_python
from tasks.graph import graph as describe_graph
from tasks.shell import FORCE, TaskError, arguments_of
from tasks.trainers import DEEPSPEED, TRAINERS

PYTHONS = sorted({"3.10", "3.11", "3.12", OWN_PYTHON})
OWN_UNIT = f"unit-{OWN_PYTHON}"

nox.needs_version = ">=2026.12.24"
nox.options.default_venv_backend = "none"
# A plain ./nox runs these two at a time, since each uses about one core.
SIDE_BY_SIDE = [
    *("chromium", "env", "env-sanitize", "sanitize", DEEPSPEED.name),
    *("lint", "ray", "types", "hypothesis", "fuzz"),
]
nox.options.sessions = [*SIDE_BY_SIDE, OWN_UNIT, "e2e"]


def add(name: str, purpose: str, action: Callable[..., Any], *requires: str) -> None:
    def session(session: nox.Session) -> None:
        try:
            action(session)
        except TaskError as error:
            session.error(str(error))

    session.__doc__ = purpose
    nox.session(name=name, requires=requires, allow_parallel=name in SIDE_BY_SIDE)(session)


def add_command(name: str, purpose: str, *command: str) -> None:
    """A session that is never cached."""
    add(name, purpose, lambda session: MAIN.run(session, *command, *arguments_of(session)), "env")


add("env", "Install the tools and the checkout, and compile the core.", MAIN.update)
add("chromium", "Find Chromium, or unpack Debian's in .nox/.", chromium.provide)
add("lint", "Ruff, the arrows between packages, actionlint and zizmor.", linting.lint, "env")
add("types", "Mypy on the source.", linting.types, "env")

for version in PYTHONS:
    environment = for_python(version)
    if environment is not MAIN:
        add(environment.name, f"The checkout on Python {version}, no torch.", environment.update)
    unit = functools.partial(testing.unit, version=version)
    purpose = "The tests that need no Megatron run."
    add(f"unit-{version}", purpose, unit, "chromium", environment.name)
add("unit", "Those on every Python.", lambda session: None, *(f"unit-{v}" for v in PYTHONS))

add_command(
    "hypothesis",
    "The property tests, seeded.",
    *("pytest", "--ignore=tests/e2e", "-m", "hypothesis"),
)
add_command(
    "fuzz",
    "Damaged files through every parser. `-- --rounds N --seed N` searches further.",
    *("pytest", "tests/comparison/formats/test_fuzz.py"),
)
add(SANITIZED.name, "Build the core with ASan and UBSan.", SANITIZED.update)
add("sanitize", "The core's tests on that build.", testing.sanitize, SANITIZED.name)
for trainer in TRAINERS:
    add(trainer.name, f"Install {trainer.requirements}.", trainer.update, "env")
add(
    "e2e",
    "Real training with real faults. `-- --scheduled` runs every test.",
    *(testing.e2e, "env", DEEPSPEED.name),
)
add("ray", "The cluster's contract and some real training, on two Ray nodes.", testing.ray, "env")
add("neon", "The NEON kernels against the portable ones, under qemu-user.", neon.neon, "env")
add("packages", "Build each package, install it alone, and use it.", packaging.packages)
add("resolve", "Resolve every extra and tool for each promised Python.", resolving.resolve)


@nox.session
def graph(session: nox.Session) -> None:
    """Show what would run, and why."""
    print(*describe_graph(PYTHONS, forced=FORCE in session.posargs), sep="\n")


@nox.session(requires=["env"])
def bench(session: nox.Session) -> None:
    """Speed against the targets. Name a script in benchmarks/ to run just that."""
    name, *arguments = arguments_of(session) or [""]
    everything = ["core", "files", "recovery", "check", "rollouts", "faults", "scale"]
    for benchmark in [name] if name else [*everything, "profiler", "stragglers"]:
        MAIN.run(session, "python", f"benchmarks/{benchmark}.py", *arguments)


add_command(
    "bugs",
    "Search for each seeded bug, and write the table in docs/bugs.md.",
    *("python", "benchmarks/bugs.py"),
)
add(
    "scoreboard",
    "Check each framework, or those that are named, and write the table in docs/scoreboard.md.",
    lambda session: MAIN.run(session, "python", "benchmarks/scoreboard.py", *arguments_of(session)),
    *("env", *(trainer.name for trainer in TRAINERS)),
)
add_command(
    "demo",
    "Crash a Megatron run, heal it, and prove it equal bit for bit.",
    *("unscathed", "run", "with_failure", "--mode=dp2_cp2_pp2"),
)
