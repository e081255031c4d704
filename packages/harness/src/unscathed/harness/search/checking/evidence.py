"""Keeping the evidence small. A pass is judged again from digests, and needs no tensors."""

import shutil
from pathlib import Path

_LARGEST_KEPT_FILE = 1 << 20


def drop_tensors(run: Path) -> None:
    """Of a plan that has passed, or of a control."""
    shutil.rmtree(run / "out", ignore_errors=True)
    for dump in run.glob("dumps/*"):
        dump.unlink()


def thin_baselines(home: Path) -> None:
    """Once nothing has failed. Their logs, results and small checkpoints stay."""
    for path in [*home.glob("baseline/*/out/**/*"), *home.glob("baseline/*/dumps/*")]:
        is_large = path.is_file() and path.lstat().st_size > _LARGEST_KEPT_FILE
        # If the job has made a link of {out}, what is there is the user's.
        if is_large and path.resolve().is_relative_to(home.resolve()):
            path.unlink()
