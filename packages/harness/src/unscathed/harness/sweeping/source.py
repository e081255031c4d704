"""Which unscathed made a result. Its version number stays the same through many changes."""

import functools
import hashlib
import importlib.util
from collections.abc import Mapping
from pathlib import Path

_PACKAGES = (
    *("comparison", "core", "execution", "faults", "harness"),
    *("modes", "probe", "profiler", "trainer"),
)


@functools.cache
def source_digests() -> dict[str, str]:
    """A digest of each package's Python files. Compiled code differs from machine to machine."""
    digests = {}
    for package in _PACKAGES:
        spec = importlib.util.find_spec(f"unscathed.{package}")
        if spec and spec.origin:
            digest = hashlib.sha256()
            for path in sorted(filter(Path.is_file, Path(spec.origin).parent.rglob("*.py"))):
                digest.update(hashlib.sha256(path.read_bytes()).digest())
            digests[package] = digest.hexdigest()[:16]
    return digests


def changed_packages(then: Mapping[str, str]) -> list[str]:
    """The packages that have changed since `then`, of those that both machines have."""
    return [name for name, digest in source_digests().items() if then.get(name, digest) != digest]
