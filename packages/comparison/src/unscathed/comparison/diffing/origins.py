"""The file that each name comes from."""

from typing import NamedTuple

from unscathed.comparison.formats.contents import Contents

OTHER_FILE = "other file"
"""The format of what a folder holds beside its checkpoints and logs."""


class Origin(NamedTuple):
    path: str
    """The prefix that the file gives its names. It is empty if a side has only that file."""
    key: str
    """The rest of the name."""
    format: str


class Origins:
    def __init__(self, baseline: Contents, target: Contents) -> None:
        self._formats = {**target.formats, **baseline.formats}
        self._other_files = {e.name for side in (baseline, target) for e in side.other_files}

    def of(self, name: str) -> Origin:
        if name in self._other_files:
            return Origin(name, "", OTHER_FILE)
        # A key may hold slashes too, so only the list of files tells where a path ends.
        path = name
        while path and path not in self._formats:
            path = path.rpartition("/")[0]
        return Origin(path, name[len(path) :].removeprefix("/"), self._formats.get(path, ""))
