"""What each package's unit tests read. tests/repo/test_task_inputs.py holds it against the code."""

from collections.abc import Iterable
from dataclasses import dataclass

from tasks import chromium

# What a package imports, or runs as a command.
USES = {
    "core": (),
    "modes": ("core",),
    "faults": ("core",),
    "profiler": ("core",),
    "comparison": ("core",),
    "probe": ("core", "faults", "profiler"),
    "execution": ("core", "modes", "faults", "trainer"),
    "trainer": ("core", "modes", "probe", "profiler", "execution"),
    "harness": ("core", "modes", "faults", "profiler", "comparison", "probe", "execution"),
}
CPP = ("CMakeLists.txt", "cpp")
PINS = ("constraints.txt", "requirements-dev.txt", "pyproject.toml")
_READ_BY_EVERY_TEST = (
    *PINS,
    *CPP,
    *("tests/conftest.py", "tests/support", "packages/core"),
    # Our plugin, which pytest always loads.
    "packages/harness/src/unscathed/harness/__init__.py",
    "packages/harness/src/unscathed/harness/pytest_plugin.py",
    # Pytest would heed these if they were there.
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    "tests/__init__.py",
)


def with_all_that_they_use(packages: Iterable[str]) -> set[str]:
    found = set(packages)
    while more := {used for package in found for used in USES[package]} - found:
        found |= more
    return found


@dataclass(frozen=True)
class Suite:
    """The tests in tests/NAME."""

    name: str
    packages: tuple[str, ...]
    also_reads: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()

    @property
    def folder(self) -> str:
        return f"tests/{self.name}"

    @property
    def paths(self) -> tuple[str, ...]:
        packages = [f"packages/{name}" for name in sorted(with_all_that_they_use(self.packages))]
        return (self.folder, *packages, *self.also_reads, *_READ_BY_EVERY_TEST)


# Tests that make a run or a job with tests/support do so with the harness.
SUITES = (
    Suite("core", ("core",), also_reads=("docs/core.md",)),
    Suite("modes", ("modes",)),
    Suite("profiler", ("profiler",)),
    Suite("faults", ("faults", "harness")),
    Suite("comparison", ("comparison", "harness")),
    Suite("probe", ("probe", "harness")),
    Suite("execution", ("execution", "harness")),
    Suite("trainer", ("trainer", "harness"), also_reads=("packages",)),
    Suite("harness", ("harness",)),
    Suite("checking", ("harness",), also_reads=("examples/check",)),
    Suite("released", ("harness",), also_reads=("examples/check",)),
    Suite("report", ("harness",), programs=chromium.NAMES),
    Suite("sweeps", ("harness",), also_reads=(".github",)),
    # It reads everything, so tests in a folder that is not listed run whenever anything changes.
    Suite("repo", (), also_reads=(".",)),
)

# Left out by name where there is no torch. Any other test that lacks a module fails there.
NEED_TORCH = (
    "tests/checking",
    "tests/comparison/diffing",
    "tests/comparison/formats",
    "tests/core/test_torch.py",
    "tests/execution/test_own_cluster.py",
    "tests/harness/test_file_commands.py",
    "tests/harness/test_reference.py",
    "tests/probe/test_probe.py::test_a_dump_is_real_safetensors",
    "tests/probe/test_probe.py::test_tracked_objects_are_read_live",
    "tests/released",
    "tests/trainer/test_pretrained.py",
)
