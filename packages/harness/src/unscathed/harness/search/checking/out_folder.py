"""The job's {out}: a folder of ours, or with `--dir` the one in which the job always saves."""

import contextlib
import hashlib
import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from unscathed.core.errors import UsageError
from unscathed.core.record.search import Job


class OutFolder(NamedTuple):
    path: Path
    # Whether a run finds it there. A job may take the very folder for a sign that it should resume.
    is_made: bool = True
    # Whether it was there before the check, and so must stay.
    is_users: bool = False

    def prepare(self) -> None:
        if self.is_made:
            self.path.mkdir(exist_ok=self.is_users)

    def move_to(self, stored: Path) -> None:
        if self.is_users:
            stored.mkdir()
            for path in list(self.path.iterdir()) if self.path.is_dir() else ():
                shutil.move(path, stored)
            self.path.mkdir(exist_ok=True)
        elif os.path.lexists(self.path):
            shutil.move(self.path, stored)


def require_usable_dir(job: Job, evidence: Path) -> None:
    if job.dir is None:
        return
    path = Path(job.folder, job.dir).resolve()
    if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
        raise UsageError(
            f"--dir {job.dir} is not an empty folder. Each run needs it empty, and we delete "
            "nothing of yours: move it away first."
        )
    if evidence.resolve().is_relative_to(path):
        raise UsageError(f"The evidence would lie in --dir {job.dir}. Give --out another folder.")


@contextlib.contextmanager
def out_folder(job: Job, home: Path) -> Iterator[OutFolder]:
    """Every run has this one path, since a checkpoint may hold it."""
    if job.dir is None:
        yield OutFolder(home.resolve() / "out")
        return
    path = Path(job.folder, job.dir).resolve()
    absent = [parent for parent in path.parents if not parent.exists()]
    # The name is free again however this process ends.
    with socket.socket(socket.AF_UNIX) as lock:
        try:
            lock.bind(b"\0unscathed-" + hashlib.sha256(bytes(path)).hexdigest().encode())
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use --dir {job.dir}: {error.strerror}.") from None
        try:
            yield OutFolder(path, is_made=path.exists(), is_users=path.exists())
        finally:
            for parent in absent:
                with contextlib.suppress(OSError):
                    parent.rmdir()
