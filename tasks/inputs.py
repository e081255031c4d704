"""Measuring what a task reads: files, variables, programs and the machine."""

import hashlib
import os
import platform
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

Facts = dict[str, str]

_CACHES = {
    *("__pycache__", ".hypothesis", ".import_linter_cache"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache"),
}
_NOT_SOURCE_AT_THE_TOP = {".git", ".nox", "build", "dist", "runs"}

# The beginnings of the names that our code, Python, pytest and the libraries heed.
VARIABLES = (
    *("UNSCATHED_", "PYTHON", "PYTEST_", "HYPOTHESIS_", "MYPY", "RUFF_", "ZIZMOR_", "SKBUILD_"),
    *("TORCH", "PYTORCH_", "CUDA_", "CUBLAS_", "NCCL_", "GLOO_", "HF_", "RAY_", "NPY_", "ATEN_"),
    *("OMP_", "MKL_", "OPENBLAS_", "THP_", "LD_", "ASAN_", "UBSAN_"),
    *("RANK", "WORLD_SIZE", "SLURM_PROCID", "HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME", "TMPDIR"),
    *("LANG", "LC_", "TZ", "NO_COLOR", "FORCE_COLOR", "COLUMNS", "GITHUB_ACTIONS"),
    *("NO_PROXY", "no_proxy", "LOCAL_WORLD_SIZE", "SBATCH_"),
)
BUILD_VARIABLES = ("CXX", "CPPFLAGS", "LDFLAGS", "CMAKE_", "SKBUILD_", "PIP_")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def files_in(root: Path, paths: Iterable[str]) -> list[str]:
    """Each path is a file or a folder. Git is not asked, since pytest reads ignored files too."""
    # As text, since making a Path of each would take longer than hashing them all.
    names = {name for path in paths for name in _walk(f"{root}/", os.path.normpath(path))}
    return sorted(names)


def _walk(root: str, path: str) -> Iterator[str]:
    if os.path.isfile(root + path):
        yield path
    elif os.path.isdir(root + path) and not os.path.exists(f"{root}{path}/pyvenv.cfg"):
        unwanted = _CACHES | _NOT_SOURCE_AT_THE_TOP if path == "." else _CACHES
        for name in set(os.listdir(root + path)) - unwanted:
            yield from _walk(root, name if path == "." else f"{path}/{name}")


def variables(beginnings: tuple[str, ...]) -> Facts:
    """Only digests are kept, since a value may be a secret."""
    chosen = [name for name in os.environ if name.startswith(beginnings)]
    return {f"${name}": digest(os.fsencode(os.environ[name])) for name in chosen}


def identity(program: Path) -> str:
    status = program.stat()
    return f"{program.resolve()} {status.st_size} {status.st_mtime_ns}"


def programs(*names: str, path: str | None = None) -> Facts:
    found = {name: shutil.which(name, path=path) for name in names}
    return {f"the program {name}": identity(Path(at)) for name, at in found.items() if at}


def machine() -> Facts:
    """The processor's features choose the SIMD paths, and a GPU adds tests."""
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    parts = [platform.platform(), features, os.cpu_count(), os.path.exists("/dev/nvidiactl")]
    return {"the machine": digest(repr([*parts, os.geteuid()]).encode())}
