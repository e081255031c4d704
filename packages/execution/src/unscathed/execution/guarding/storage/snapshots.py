"""Copying {out} as it is at one moment, and making a folder just like it."""

import contextlib
import hashlib
import os
import shutil
import stat
import time
from typing import NamedTuple

# A file's times move in ticks of the kernel's clock, which are no longer than this.
_TICK_NS = 10_000_000


class Entry(NamedTuple):
    path: str
    mode: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int
    # The name of a file's copy, which is its digest, or a link's target.
    content: str = ""


def take_snapshot(out: str, copies: str) -> list[Entry]:
    """Equal files share one copy. A call that is already under way may still change the folder."""
    while True:
        with contextlib.suppress(FileNotFoundError):
            listed = _list(out)
            entries = [entry._replace(content=_content(out, entry, copies)) for entry in listed]
            # A log may grow meanwhile, but no name may come or go.
            if [entry[:3] for entry in listed] == [entry[:3] for entry in _list(out)]:
                return entries


def restore_snapshot(entries: list[Entry], copies: str, out: str) -> None:
    by_inode: dict[int, str] = {}
    if entries:
        os.makedirs(out, exist_ok=True)
    for entry in entries:
        path = os.path.join(out, entry.path)
        if stat.S_ISDIR(entry.mode):
            os.mkdir(path)
        elif stat.S_ISLNK(entry.mode):
            os.symlink(entry.content, path)
        elif (first := by_inode.setdefault(entry.inode, path)) != path:
            os.link(first, path)
        else:
            shutil.copyfile(os.path.join(copies, entry.content), path)
    _restore_times(entries, out)


def _restore_times(entries: list[Entry], out: str) -> None:
    """A job may take the newest file by its ctime. That cannot be set, so we keep the order."""
    last_ns = None
    for entry in sorted(entries, key=lambda entry: entry.changed_ns):
        if last_ns is not None and entry.changed_ns > last_ns:
            time.sleep(min(entry.changed_ns - last_ns, _TICK_NS) / 1e9)
        path, last_ns = os.path.join(out, entry.path), entry.changed_ns
        if not stat.S_ISLNK(entry.mode):
            os.chmod(path, stat.S_IMODE(entry.mode))
        os.utime(path, ns=(entry.modified_ns, entry.modified_ns), follow_symlinks=False)


def _list(out: str) -> list[Entry]:
    """Each folder comes before what is in it. A socket or a pipe holds nothing, and is left out."""
    entries = []
    for folder, folders, files in os.walk(out):
        for name in (*folders, *files):
            at = os.lstat(path := os.path.join(folder, name))
            if stat.S_IFMT(at.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                facts = at.st_mode, at.st_ino, at.st_size, at.st_mtime_ns, at.st_ctime_ns
                entries.append(Entry(os.path.relpath(path, out), *facts))
    return sorted(entries)


def _content(out: str, entry: Entry, copies: str) -> str:
    path = os.path.join(out, entry.path)
    if not stat.S_ISREG(entry.mode):
        return os.readlink(path) if stat.S_ISLNK(entry.mode) else ""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    if not os.path.exists(copy := os.path.join(copies, digest.hexdigest())):
        os.rename(shutil.copyfile(path, f"{copy}~"), copy)
    return digest.hexdigest()
