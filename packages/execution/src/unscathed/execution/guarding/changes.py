"""What a run has done to one path outside {out}, and whether anyone else has touched it since."""

import contextlib
import glob
import os
import stat
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from unscathed.execution.guarding.originals import Original, look_at

# Where we have not seen a call take effect, this is how long it may take.
_LONGEST_CALL_S, _SLOWEST_BYTES_PER_S = 2.0, 1e7
# Before Linux 6.13, changes within one tick of the kernel's clock leave a file's time as it is.
_TICK_S = 0.01


@dataclass
class Change:
    original: Original | None
    # The size that the job's calls can account for.
    largest: int
    last_call: float = float("inf")
    # The file right after the job's last call, if we have seen that.
    last_seen: Original | None = None
    # How many restarts there had been by the job's first change of it in training, if it made one.
    saved_after: int | None = None
    # Whether the job made it before it had an optimizer, and has not changed it since.
    is_prepared: bool = True
    only_appended: bool = True
    # Writes to a mapped file pass us by.
    is_mapped: bool = False
    # The file as the job mapped it, if no call has changed it since the job had an optimizer.
    when_mapped: Original | None = None
    is_emptied: bool = False
    is_half_written: bool = False
    is_shared: bool = False

    def apply(self, call: dict[str, Any], has_optimizer: bool, restarts: int | None) -> None:
        """`restarts` is None until the job trains."""
        if not call.get("keeps_content") or not call["before"]:
            if not call.get("is_mapped"):
                self.when_mapped = None
            elif self.is_prepared and not self.when_mapped and call["before"]:
                self.when_mapped = Original(*call["before"])
            self.is_prepared &= not has_optimizer
            self.saved_after = restarts if self.saved_after is None else self.saved_after
        if (size := call.get("size")) is not None:
            self.largest, self.is_emptied = size, self.is_emptied or not size
        self.largest = max(self.largest + call.get("added", 0), call.get("end", 0))
        self.last_call, self.last_seen = call["t"], None
        self.only_appended &= call.get("appends", False)
        self.is_mapped |= call.get("is_mapped", False)
        self.is_shared |= call["is_shared"]

    def is_saved(self, path: str) -> bool:
        """Whether the job has changed it in training."""
        return self.saved_after is not None and not self._is_only_read(path)

    def is_of_a_data_set(self, path: str) -> bool:
        return not self.original and (self.is_prepared or self._is_only_read(path))

    def _is_only_read(self, path: str) -> bool:
        """A job may map a data set for writing, as NumPy does by default, and never write."""
        return self.when_mapped is not None and look_at(path) == self.when_mapped

    def is_by_another(self, path: str) -> bool:
        """Whether the file has changed in a way that the job's calls do not account for."""
        found = look_at(path)
        if not found or not stat.S_ISREG(found.mode):
            return False
        if found.size > self.largest:
            return True
        # The call that empties a file may set its time twice, the second time after we have looked.
        if self.is_mapped or not self.largest:
            return False
        if seen := self.last_seen:
            return found.inode != seen.inode or found.modified_ns > seen.modified_ns
        call_ended = self.last_call + _LONGEST_CALL_S + found.size / _SLOWEST_BYTES_PER_S
        return found.modified_ns / 1e9 > call_ended


def await_effect(path: str, before: Original | None) -> Original | None:
    """The file once a call that we have let go has changed it. None if that is not seen."""
    is_recent = before and time.time() - before.modified_ns / 1e9 < _TICK_S
    deadline = time.monotonic() + (_TICK_S if is_recent else 10 * _TICK_S)
    while time.monotonic() < deadline:
        found = look_at(path)
        if found and (not before or _stamp(found) != _stamp(before)):
            return found
        time.sleep(5e-5)
    return None


def _stamp(file: Original) -> tuple[int, int]:
    return file.inode, file.modified_ns


def open_for_writing(paths: Iterable[str]) -> set[str]:
    """Those of `paths` that some process is writing."""
    wanted, found = set(paths), set()
    for link in glob.iglob("/proc/[0-9]*/fd/*") if wanted else ():
        with contextlib.suppress(OSError):
            if (path := os.readlink(link)) in wanted and os.lstat(link).st_mode & stat.S_IWUSR:
                found.add(path)
    return found
