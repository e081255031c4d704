"""A copy of the evidence that upload-artifact takes whole.

That action drops hidden files, empty folders and links, and fails on some characters in a name.
A job may leave any of them in its {out}, so they are packed into one file.
"""

import os
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path

REST_FILE = "rest.tar"

_REFUSED = frozenset('":<>|*?\\/')


def is_accepted(name: str) -> bool:
    """Whether a file or an artifact can have that name."""
    return name[:1] not in ("", ".") and name.isprintable() and _REFUSED.isdisjoint(name)


def stage(folder: Path, copy: Path) -> list[OSError]:
    """Returns why anything had to be left out. Unpacking `REST_FILE` in the copy completes it."""
    problems: list[OSError] = []
    copy.mkdir()
    with tarfile.open(copy / REST_FILE, "w") as rest:
        for path in _contents(folder, problems):
            inner = path.relative_to(folder)
            try:
                if path.is_file() and not path.is_symlink() and all(map(is_accepted, inner.parts)):
                    _link_or_copy(path, copy / inner)
                else:
                    rest.add(path, inner, recursive=False)
            except OSError as error:
                problems.append(error)
    return problems


def _contents(folder: Path, problems: list[OSError]) -> Iterator[Path]:
    """No link is followed."""
    for parent, folders, files in os.walk(folder, onerror=problems.append):
        yield from (Path(parent, name) for name in (*folders, *files))


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        # Checkpoints are large, and a runner's disk is small.
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
