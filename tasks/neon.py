"""Testing the NEON kernels on any machine, under qemu-user."""

import shutil
from pathlib import Path

from tasks.environments import MAIN
from tasks.shell import ROOT, Session, TaskError, run

_COMPILER, _EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
# Linked statically, so that the emulator needs no libraries.
_FOR_ARM = (
    *("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"),
    *(f"-DCMAKE_CXX_COMPILER={_COMPILER}", "-DCMAKE_EXE_LINKER_FLAGS=-static"),
)
_LIST_DTYPES = "from unscathed.core.dtypes import DTYPES; print(*DTYPES)"


def neon(session: Session) -> None:
    """On each architecture all paths must agree, and so must the two architectures."""
    if missing := [tool for tool in (_COMPILER, _EMULATOR) if not shutil.which(tool)]:
        raise TaskError(
            f"{' and '.join(missing)} must be on PATH. "
            "On Debian and Ubuntu: sudo apt-get install g++-aarch64-linux-gnu qemu-user"
        )
    dtypes = _output(session, MAIN.folder / "bin/python", "-c", _LIST_DTYPES).split()
    emulated = _output(session, _EMULATOR, _build(session, "aarch64", *_FOR_ARM), *dtypes)
    native = _output(session, _build(session, "native"), *dtypes)
    (paths, results), (_, expected) = emulated.splitlines(), native.splitlines()
    if "neon" not in paths.split():
        raise TaskError(f"The build for AArch64 has no NEON path, only: {paths}")
    if results != expected:
        raise TaskError(f"AArch64 gives {results}, but this machine gives {expected}.")
    session.log(f"NEON, the portable path and this machine agree on {results}")


def _build(session: Session, name: str, *options: str) -> Path:
    folder = ROOT / ".nox" / "neon" / name
    MAIN.run(session, "cmake", "-GNinja", "-B", folder, "-DUNSCATHED_PYTHON=OFF", *options, ROOT)
    MAIN.run(session, "cmake", "--build", folder, "--target=compare_paths")
    return folder / "compare_paths"


def _output(session: Session, *command: str | Path) -> str:
    return str(run(session, *command, silent=True))
