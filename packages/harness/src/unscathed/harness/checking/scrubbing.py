"""Masking secrets in what the job itself has put in the evidence: its logs, and its {out}."""

import mmap
import os
import shutil
import tempfile
from pathlib import Path

from unscathed.core.secrets import Secrets
from unscathed.execution.logs import masked


def scrub(trial: Path, secrets: Secrets) -> None:
    """The logs are masked as they are written, but the probe may find a secret only later."""
    for log in trial.glob("logs/*.log"):
        if (text := masked(before := log.read_bytes(), secrets)) != before:
            log.write_bytes(text)
    for folder, folders, files in os.walk(trial / "out", topdown=False):
        for path in (Path(folder, name) for name in (*folders, *files)):
            if path.is_file() and not path.is_symlink() and path.stat().st_size:
                _overwrite_secrets(path, secrets.sought_bytes)
            if (name := secrets.mask_known(path.name)) != path.name:
                path.replace(path.with_name(name))


def _overwrite_secrets(path: Path, sought: list[bytes]) -> None:
    """With as many stars, so that a pickle still loads."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        present = [secret for secret in sought if data.find(secret) >= 0]
    if not present:
        return
    # In a copy, since the file may be a hard link to one of the user's.
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        copy = shutil.copyfile(path, Path(scratch, "copy"))
        with copy.open("r+b") as copied, mmap.mmap(copied.fileno(), 0) as data:
            for secret in present:
                at = -1
                while (at := data.find(secret, at + 1)) >= 0:
                    data[at : at + len(secret)] = b"*" * len(secret)
        copy.replace(path)
