"""The task graph. Run it through ./nox; arguments after `--` go to pytest or to the benchmarks.

All sessions but `sanitize` share the environment that `env` makes, so torch is installed once.
"""

import sys
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "types", "unit", "hypothesis", "fuzz", "sanitize", "e2e"]

ENV = Path(__file__).parent.resolve() / ".nox" / "env"
IN_PARALLEL = ["--numprocesses=2", "--dist=worksteal"]


def run(session: nox.Session, tool: str, *arguments: str) -> None:
    session.run(ENV / "bin" / tool, *arguments)


@nox.session
def env(session: nox.Session) -> None:
    """Install the tools and the checkout, and compile what has changed in the core."""
    if not (ENV / "bin" / "pip").exists():
        session.run(sys.executable, "-m", "venv", "--clear", ENV)
    install = ["-m", "pip", "install", "--quiet", "--no-compile", "--constraint=constraints.txt"]
    run(session, "python", *install, "--requirement=requirements-dev.txt")
    # Without isolation the build folder stays valid, so only changed C++ is compiled again.
    build = ["--no-build-isolation", f"--config-settings=build-dir={ENV / 'build'}"]
    run(session, "python", *install, *build, "--editable=.[rollout]")
    # On all cores, unlike pip. Some packages ship files for another Python, which do not compile.
    compile_all = ["-m", "compileall", "-qq", "-j0", ENV / "lib", "packages"]
    session.run(ENV / "bin" / "python", *compile_all, success_codes=[0, 1], silent=True)


@nox.session(requires=["env"])
def lint(session: nox.Session) -> None:
    """Ruff on all code, and the arrows between packages."""
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    run(session, "lint-imports")


@nox.session(requires=["env"])
def types(session: nox.Session) -> None:
    """Mypy on the source."""
    run(session, "mypy")


@nox.session(requires=["env"])
def unit(session: nox.Session) -> None:
    """The tests that need no Megatron run and no other framework."""
    others = "not hypothesis and not fuzz"
    run(session, "pytest", "--ignore=tests/e2e", "-m", others, *IN_PARALLEL, *session.posargs)


@nox.session(requires=["env"])
def hypothesis(session: nox.Session) -> None:
    """The property tests, seeded."""
    run(session, "pytest", "--ignore=tests/e2e", "-m", "hypothesis", *IN_PARALLEL, *session.posargs)


@nox.session(requires=["env"])
def fuzz(session: nox.Session) -> None:
    """Damaged files through every parser. `-- --rounds N --seed N` searches further."""
    run(session, "pytest", "tests/comparison/formats/test_fuzz.py", *session.posargs)


@nox.session(venv_backend="venv", reuse_venv=True)
def sanitize(session: nox.Session) -> None:
    """The core's tests, on a build with AddressSanitizer and UndefinedBehaviorSanitizer."""
    session.install("--quiet", "hypothesis", "ml_dtypes", "psutil", "pytest", "xxhash")
    session.install("--quiet", "cmake", "ninja", "pybind11", "scikit-build-core")
    settings = ["cmake.define.UNSCATHED_SANITIZE=ON", "install.strip=false"]
    settings.append(f"build-dir={ENV.with_name('sanitize') / 'build'}")
    build = ["--no-build-isolation", *(f"--config-settings={setting}" for setting in settings)]
    session.install("--quiet", "./packages/core", *build)
    # Python is not built with the sanitizer, so its runtime must be loaded first.
    libraries = [
        str(
            session.run_install("c++", f"-print-file-name={name}", external=True, silent=True)
        ).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    if not all(Path(library).is_file() for library in libraries):
        session.error("This session needs GCC's libasan, which the compiler 'c++' does not have.")
    env = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "PYTHONMALLOC": "malloc",
    }
    # A report ends the process, so it must not be waiting in pytest's capture file.
    session.run("pytest", "tests/core", "--capture=sys", *session.posargs, env=env)


@nox.session(requires=["env"])
def e2e(session: nox.Session) -> None:
    """Real training with real faults, on the GPUs if there are any."""
    run(session, "pytest", "tests/e2e", *IN_PARALLEL, *session.posargs)


@nox.session(requires=["env"])
def bench(session: nox.Session) -> None:
    """Speed against the targets. Name a script in benchmarks/ to run just that."""
    name, *arguments = session.posargs or [None]
    everything = ["core", "files", "recovery", "check", "rollouts", "faults"]
    for benchmark in [name] if name else [*everything, "profiler", "stragglers"]:
        run(session, "python", f"benchmarks/{benchmark}.py", *arguments)


@nox.session(requires=["env"])
def bugs(session: nox.Session) -> None:
    """Search for each seeded bug, and write the table in docs/bugs.md."""
    run(session, "python", "benchmarks/bugs.py", *session.posargs)


@nox.session(requires=["env"])
def demo(session: nox.Session) -> None:
    """Crash a Megatron run, heal it, and prove it equal bit for bit."""
    run(session, "unscathed", "run", "with_failure", "--mode=dp2_cp2_pp2", *session.posargs)
