"""Running plans side by side. Each lane has an {out}, a guard and a preloader of its own."""

import contextlib
import mmap
import os
import queue
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from unscathed.comparison.history import Trial
from unscathed.core.record.search import Job
from unscathed.execution.jobs import S3
from unscathed.harness.search.checking.describing import mentions
from unscathed.harness.search.checking.recorder import Recorder

_GPU_DRIVER = "/dev/nvidiactl"
_MOST_LANES = 16


class Lanes:
    def __init__(self, first: Recorder) -> None:
        self._all, self._free = [first], queue.LifoQueue[Recorder]()
        self._free.put(first)
        self._taking = threading.Lock()

    def __len__(self) -> int:
        return len(self._all)

    def add(self, recorder: Recorder) -> None:
        self._all.append(recorder)
        self._free.put(recorder)

    @contextlib.contextmanager
    def take(self, *, alone: bool = False) -> Iterator[Recorder]:
        """`alone` waits for all, and gives the first, whose {out} is the baseline's."""
        with self._taking:
            taken = [self._free.get() for _ in (self._all if alone else [0])]
        try:
            yield self._all[0] if alone else taken[0]
        finally:
            for recorder in taken:
                self._free.put(recorder)


def lanes_carried(run: Trial) -> int:
    """How many runs like this one the cores and the memory have room for."""
    ranks = run.training
    cores = sum(max(round(process.cores), 1) for process in ranks)
    # A lane also has a preloader, and the job may need more for a resume than it has so far.
    memory = 2 * sum(process.memory for process in ranks) + max(p.memory for p in ranks)
    by_memory = psutil.virtual_memory().available // max(memory, 1)
    return max(min(len(os.sched_getaffinity(0)) // cores, by_memory, _MOST_LANES), 1)


def why_one_at_a_time(job: Job, run: Trial, out: Path, outside: Sequence[set[str]]) -> str | None:
    """`outside` has the paths that each run so far has changed outside {out}."""
    reasons = {
        "it has one fixed folder": job.dir is not None,
        "it has nodes or an S3 server": job.nodes or mentions(job, S3),
        "its replicas heal against the clock": job.contract == "lossy",
        "it may fill the GPU": os.path.exists(_GPU_DRIVER) and not job.emulate_cuda,
        "it has no {port}": (run.training[0].updates[0].world or job.services)
        and not mentions(job, "{port"),
        "each run writes the same file outside {out}": outside[1:] and set.intersection(*outside),
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        return reason
    return "its files hold the path of {out}" if _holds(run.folder / "out", bytes(out)) else None


def _holds(folder: Path, text: bytes) -> bool:
    for path in folder.rglob("*"):
        if path.is_symlink():
            if text in bytes(path.readlink()):
                return True
        elif path.is_file() and path.stat().st_size:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                if data.find(text) >= 0:
                    return True
    return False
