"""Run folders. A folder has one run at a time, and no file in it is ever deleted."""

import contextlib
import fcntl
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from unscathed.core.errors import UnreadableError, UsageError
from unscathed.core.record.plan import PLAN_FILE, RunPlan
from unscathed.modes import FTTestMode

_RUNS_VARIABLE = "UNSCATHED_RUNS"
_EARLIER = "earlier"


def resolve_dump_dir(
    test_name: str, mode: FTTestMode | str | None = None, *, latest: bool = False
) -> Path:
    """Create `runs/NAME-MODE`, or `-2`, `-3` and so on if taken. $UNSCATHED_RUNS replaces `runs`.

    With `latest`, return the last of those that exists instead.
    """
    name = "-".join(filter(None, [test_name, mode.name if isinstance(mode, FTTestMode) else mode]))
    return claim_folder(runs_folder(), name, latest=latest)


def claim_folder(root: Path, name: str, *, latest: bool = False) -> Path:
    name = re.sub(r"[^\w.-]", "_", name).lstrip(".-") or "run"
    with _explaining(root):
        root.mkdir(parents=True, exist_ok=True)
        found = (re.fullmatch(rf"{re.escape(name)}(?:-([0-9]+))?", n) for n in os.listdir(root))
        taken = {int(match[1] or 1): root / match[0] for match in found if match}
        if latest and taken:
            return taken[max(taken)]
        return _claim(root, name, first=max(taken, default=0) + 1)


def runs_folder() -> Path:
    return Path(os.environ.get(_RUNS_VARIABLE) or "runs")


def _claim(root: Path, name: str, first: int) -> Path:
    for number in itertools.count(first):
        folder = root / (name if number == 1 else f"{name}-{number}")
        # mkdir is atomic, so runs that start together get different folders.
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


@contextlib.contextmanager
def occupied(folder: Path, *, remove_if_unused: bool = False) -> Iterator[None]:
    """Hold `folder` for this process. The lock ends with the process, however that ends."""
    with _explaining(folder):
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"{folder} is a file. Give --out a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another run is using {folder}. Wait, or use another.") from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield
    finally:
        if remove_if_unused:
            with contextlib.suppress(OSError):
                folder.rmdir()
        os.close(descriptor)


@contextlib.contextmanager
def new_folder(out: Path | None, name: str, mode: FTTestMode | None = None) -> Iterator[Path]:
    """Hold `out`, which must be empty, or else a new folder in runs/."""
    folder = out or resolve_dump_dir(name, mode)
    with occupied(folder, remove_if_unused=out is None):
        require_empty(folder)
        yield folder


def require_empty(folder: Path) -> None:
    if folder.is_dir() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty. Give --out a new or empty folder.")


def stored_plan(folder: Path) -> RunPlan | None:
    """The plan of the run in `folder`, or None if it is empty. Anything else is not ours."""
    if not any(folder.iterdir()):
        return None
    try:
        return RunPlan.load(folder / PLAN_FILE)
    except UnreadableError:
        raise UsageError(
            f"{folder} holds files that are not a run's. Give --out a new or empty folder."
        ) from None


def set_aside(folder: Path, names: Iterable[str]) -> Path | None:
    """Move those of `names` that exist to `earlier/N`, and return that folder."""
    present = [name for name in names if (folder / name).exists()]
    if not present:
        return None
    with _explaining(folder):
        (folder / _EARLIER).mkdir(exist_ok=True)
        attic = _claim(folder / _EARLIER, "run", first=1)
        for name in present:
            (attic / name).parent.mkdir(exist_ok=True)
            (folder / name).rename(attic / name)
    return attic


@contextlib.contextmanager
def _explaining(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot use the folder {folder}: {error.strerror}.") from None
