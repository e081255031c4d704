"""What one run of a job has done to the files in {out}, whichever process did it.

A file that the job replaces or removes is kept until the run has been digested, so that each
checkpoint can be compared, and not only the last.
"""

import contextlib
import copy
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from unscathed.core import clock

OUT_LOG = "out.jsonl"
# For each reaper in a run. Past these, only the files that the job leaves are compared.
_MOST_KEPT_BYTES, _MOST_KEPT_FILES = 8 << 30, 5000


@dataclass
class Version:
    """One content of a file. Its paths are relative to {out}."""

    names: list[str]
    opened: float
    written: float
    writers: list[int] = field(default_factory=list)
    is_appended: bool = False
    was_moved_in: bool = False
    is_mapped: bool = False
    # The ranks that wrote it, and up to which size it is sure to be on the disk.
    ranks: list[int] = field(default_factory=list)
    synced: float = 0
    # Where it is kept, once the job has replaced or removed it.
    copy: str | None = None


class Rename(NamedTuple):
    source: str | None
    path: str
    rank: int
    # The copy of the file that it replaced.
    replaced: str | None


class OutLog:
    """A reaper's side. `path` is always in {out}."""

    def __init__(self, run: str, out: str, kept: str) -> None:
        self._out, self._kept = f"{out}/", kept
        self._file = os.open(f"{run}/{OUT_LOG}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._kept_bytes = self._kept_files = 0

    def close(self) -> None:
        os.close(self._file)

    def note(self, event: str, path: str, **fields: object) -> None:
        inner = f"{path}/".removeprefix(self._out).removesuffix("/")
        line = {"event": event, "path": inner, "t": clock.now()}
        os.write(self._file, json.dumps(line | fields).encode() + b"\n")

    def note_rename(self, source: str, path: str, **fields: object) -> None:
        """Call in place of `keep`."""
        inner = source.removeprefix(self._out) if source.startswith(self._out) else None
        self.note("rename", path, source=inner, replaced=self.keep(path), **fields)

    def keep(self, path: str, *, in_place: bool = False) -> str | None:
        """Call before the file is replaced or removed, or with `in_place`, cut."""
        if os.path.islink(path) or not os.path.isfile(path) or not (size := os.path.getsize(path)):
            return None
        if self._kept_bytes + size > _MOST_KEPT_BYTES or self._kept_files >= _MOST_KEPT_FILES:
            return None
        self._kept_bytes, self._kept_files = self._kept_bytes + size, self._kept_files + 1
        # Under its own name, which tells its format.
        os.makedirs(self._kept, exist_ok=True)
        folder = tempfile.mkdtemp(dir=self._kept)
        kept = f"{folder}/{os.path.basename(path)}"
        with contextlib.suppress(OSError):
            (shutil.copyfile if in_place else os.link)(path, kept)
            self.note("kept", path, copy=kept)
            return kept
        return None


@dataclass
class OutHistory:
    """The harness's side: the log, read once the run is over."""

    current: dict[str, Version] = field(default_factory=dict)
    kept: list[Version] = field(default_factory=list)
    reads: list[tuple[float, str]] = field(default_factory=list)
    unsynced_renames: list[Rename] = field(default_factory=list)

    @classmethod
    def read(cls, run: str) -> "OutHistory":
        with contextlib.suppress(FileNotFoundError), open(f"{run}/{OUT_LOG}") as lines:
            return cls.of(map(json.loads, lines))
        return cls()

    @classmethod
    def of(cls, lines: Iterable[dict[str, Any]]) -> "OutHistory":
        history = cls()
        for line in lines:
            history._apply(line)
        return history

    def _apply(self, line: dict[str, Any]) -> None:
        path, t = line["path"], line["t"]
        version = self.current.get(path)
        match line["event"]:
            case "open" if version is None or line["empties"]:
                self.current[path] = Version([path], t, t, is_appended=line["appends"])
            case "write" if version:
                version.written = t
                version.writers += [line["pid"]] * (line["pid"] not in version.writers)
                version.ranks += [line["rank"]] * (line["rank"] not in version.ranks)
                version.synced = min(version.synced, line["offset"])
            case "map" if version:
                version.is_mapped = True
            case "open" if version:
                version.is_appended |= line["appends"]
            case "rename":
                self._rename(line["source"], path, t, line["pid"])
                rename = Rename(line["source"], path, line["rank"], line["replaced"])
                self.unsynced_renames.append(rename)
            case "sync" if version:
                version.synced = math.inf
            case "sync":
                renames = self.unsynced_renames
                self.unsynced_renames = [r for r in renames if os.path.dirname(r.path) != path]
            case "sync_all":
                self.unsynced_renames = []
                for version in self.current.values():
                    version.synced = math.inf
            case "remove":
                self.current.pop(path, None)
            case "kept" if version:
                self.kept.append(replace(copy.deepcopy(version), copy=line["copy"]))
            case "read":
                self.reads.append((t, path))

    def _rename(self, source: str | None, path: str, t: float, pid: int) -> None:
        if source is None:
            self.current[path] = Version([path], t, t, [pid], was_moved_in=True, synced=math.inf)
            return
        for old in [old for old in self.current if f"{old}/".startswith(f"{source}/")]:
            new = path + old.removeprefix(source)
            self.current[new] = version = self.current.pop(old)
            version.names.append(new)
            version.writers += [pid] * (pid not in version.writers)
