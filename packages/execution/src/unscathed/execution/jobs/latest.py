"""`{latest}` in a restart command, and whether there is anything to restart from."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from unscathed.core.text import natural_order, template
from unscathed.execution.guarding.storage.file_log import size_and_kind
from unscathed.execution.jobs.placeholders import OUT

LATEST = re.compile(r"\{latest(?::([^{}]*))?\}")


class SavedNames(NamedTuple):
    """The kinds of binary file that the job writes with no fault, by their paths in {out}."""

    checkpoints: Collection[str] = ()
    # Those that it renames once they are whole, and its other files, such as the best model.
    drafts: Collection[str] = ()
    others: Collection[str] = ()


def restart_arguments(restart: Sequence[str], out: Path, names: SavedNames) -> list[str] | None:
    """None if nothing has been saved that the command could resume from."""
    newest = {
        match[0]: _newest(out, match[1], names)
        for word in restart
        for match in LATEST.finditer(word)
    }
    if None in newest.values() or not (newest or any(_saved_files(out, names))):
        return None
    return [LATEST.sub(lambda match: str(newest[match[0]]), word) for word in restart]


def names_an_absent_file(restart: Sequence[str], command: Sequence[str], out: Path) -> bool:
    """As `--resume {out}/last.pt` does, while there is only a best model."""
    values = (word.rpartition("=")[2] for word in restart if word not in command)
    inner = (value.removeprefix(f"{OUT}/") for value in values if value.startswith(f"{OUT}/"))
    return any(PurePosixPath(name).suffix and not (out / name).exists() for name in inner)


def _newest(out: Path, pattern: str | None, names: SavedNames) -> Path | None:
    if pattern:
        return max(out.glob(pattern), key=lambda path: natural_order(str(path)), default=None)
    files = [name for name in _saved_files(out, names) if template(name) not in names.others]
    usual = [_checkpoint_of(name) for name in files if template(name) in names.checkpoints]
    # A job may give another name to what it saves on a signal.
    unusual = [_checkpoint_of(name) for name in files if template(name) not in names.checkpoints]
    newest = [max(kind, key=natural_order) for kind in (usual, unusual) if kind]
    return max((out / name for name in newest), key=os.path.getmtime, default=None)


def _saved_files(out: Path, names: SavedNames) -> Iterator[str]:
    for path in out.rglob("*"):
        name = str(path.relative_to(out))
        is_draft = template(name) in names.drafts or ".tfevents." in name
        if path.is_file() and not is_draft and size_and_kind(str(path))[1]:
            yield name


def _checkpoint_of(name: str) -> str:
    """The outermost numbered folder that it is in, or else the file itself."""
    folders = map(str, reversed(PurePosixPath(name).parents))
    return next((folder for folder in folders if template(folder) != folder), name)
