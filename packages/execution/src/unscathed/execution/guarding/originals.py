"""Keeping what was at a path before a job changed it, and putting that back."""

import contextlib
import hashlib
import os
import shutil
import stat
from typing import NamedTuple


class Original(NamedTuple):
    mode: int
    inode: int
    size: int
    modified_ns: int
    owner: int
    group: int


def look_at(path: str) -> Original | None:
    try:
        at = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Original(at.st_mode, at.st_ino, at.st_size, at.st_mtime_ns, at.st_uid, at.st_gid)


def is_special(found: Original | None) -> bool:
    """A socket, a pipe or a device, which holds no data."""
    kinds = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    return found is not None and stat.S_IFMT(found.mode) not in kinds


class Originals:
    """A folder of copies. One serves every run, since a file that is put back is as it was."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def copy_of(self, path: str, original: Original) -> str:
        return f"{self._folder}/{hashlib.sha256(ascii((path, original)).encode()).hexdigest()}"

    def keep(self, path: str) -> Original | None:
        original = look_at(path)
        is_file = original and not stat.S_ISDIR(original.mode)
        if original and is_file and not os.path.lexists(copy := self.copy_of(path, original)):
            os.makedirs(self._folder, exist_ok=True)
            shutil.copy2(path, f"{copy}~", follow_symlinks=False)
            os.rename(f"{copy}~", copy)
        return original

    def unlock(self, path: str, original: Original | None) -> None:
        """The job may have made a file or a folder read-only."""
        found = look_at(path)
        if (
            found
            and found != original
            and not os.access(path, os.W_OK)
            and not os.path.islink(path)
        ):
            os.chmod(path, found.mode | stat.S_IRWXU)

    def clear(self, path: str, original: Original | None) -> None:
        """Remove what is at `path`, unless `put_back` can use it. A folder must be empty."""
        if (found := look_at(path)) is None:
            return
        if not stat.S_ISDIR(found.mode):
            # The very same file is filled again, which keeps its other hard links.
            is_same = original and found.inode == original.inode and stat.S_ISREG(original.mode)
            if found != original and not (is_same and stat.S_ISREG(found.mode)):
                os.unlink(path)
        elif not original or not stat.S_ISDIR(original.mode):
            # What is still in it is someone else's, or a data set.
            with contextlib.suppress(OSError):
                os.rmdir(path)

    def put_back(self, path: str, original: Original | None) -> None:
        if original is None:
            return
        is_folder, found = stat.S_ISDIR(original.mode), look_at(path)
        if found == original or (found and is_folder and found.mode == original.mode):
            return
        if is_folder:
            os.makedirs(path, exist_ok=True)
            os.chmod(path, stat.S_IMODE(original.mode))
        elif found and found._replace(mode=original.mode) == original:
            os.chmod(path, stat.S_IMODE(original.mode))
        else:
            shutil.copy2(self.copy_of(path, original), path, follow_symlinks=False)
        with contextlib.suppress(PermissionError):
            os.chown(path, original.owner, original.group, follow_symlinks=False)
