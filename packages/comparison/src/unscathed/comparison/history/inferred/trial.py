"""One run of the job, read from its folder."""

import bisect
import functools
import itertools
from collections import Counter
from pathlib import Path

from pydantic import ValidationError

from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.processes import ProcessRecord, read_process
from unscathed.comparison.history.inferred.rollbacks import split_at_faults
from unscathed.core.errors import UnreadableError
from unscathed.core.faults.fault import Fault
from unscathed.core.files import json_lines
from unscathed.core.record.search import FILES_FILE, TRIAL_FILE, Launch, StoredFile, TrialLog

Start = dict[Place, ProcessRecord]
"""The processes that trained together."""


class Trial:
    def __init__(
        self, folder: Path, faults: tuple[Fault, ...] = (), log: TrialLog | None = None
    ) -> None:
        self.folder, self.faults = folder, faults
        self.log = log or TrialLog.load(folder / TRIAL_FILE)
        paths = {folder / "events" / Path(name).name: n for name, n in self.log.event_bytes.items()}
        for path, size in paths.items():
            _require_size(path, size)
        recorded = filter(None, map(read_process, paths))
        self.processes = split_at_faults(sorted(recorded, key=lambda p: p.times[0]), faults)
        self.training = [process for process in self.processes if process.updates]
        # When each fault struck, by its index.
        self.fired = {
            i: t for process in reversed(self.processes) for i, t in process.fired.items()
        }

    @functools.cached_property
    def starts(self) -> list[Start]:
        starts: dict[tuple[int, int], Start] = {}
        seen = Counter[tuple[int, Place]]()
        for process in self.training:
            seen[process.generation, process.place] += 1
            key = process.generation, seen[process.generation, process.place]
            starts.setdefault(key, {})[process.place] = process
        return [dict(sorted(starts[key].items())) for key in sorted(starts)]

    @property
    def have_all_struck(self) -> bool:
        has_effects = all(spoiling.effect for spoiling in self.log.spoilings.values())
        return len(self.fired) == len(self.faults) and has_effects

    @property
    def bad_end(self) -> Launch | None:
        bad = ("crashed", "hung", "timeout")
        return next((launch for launch in self.log.launches if launch.outcome in bad), None)

    @property
    def error(self) -> str | None:
        """What went wrong on our side."""
        if self.log.outside.error:
            return f"the job's files outside {{out}} could not be guarded: {self.log.outside.error}"
        for error in (error for process in self.processes for error in process.errors):
            return f"the probe could not read the job's state: {error.splitlines()[-1]}"
        return None

    @property
    def not_emulated(self) -> list[str]:
        """What the job needed of a GPU and could not be given, in order."""
        return [*dict.fromkeys(what for process in self.processes for what in process.not_emulated)]

    def read_files(self) -> list[StoredFile]:
        if self.log.files_bytes is None:
            old = (self.log.final_files or {}).items()
            return [StoredFile(path=path, values=values and _bare(values)) for path, values in old]
        path = self.folder / FILES_FILE
        _require_size(path, self.log.files_bytes)
        try:
            return [StoredFile.model_validate(fields) for _, fields in json_lines(path)]
        except ValidationError:
            raise UnreadableError(f"{path} is damaged.") from None

    @property
    def restarted(self) -> float:
        """When the first process began after a fault."""
        return min(
            (process.times[0] for process in self.processes if process.generation),
            default=float("inf"),
        )

    @property
    def began(self) -> float:
        return min((launch.started for launch in self.log.launches), default=0.0)

    @property
    def ended(self) -> float:
        return max((launch.ended for launch in self.log.launches), default=0.0)

    @property
    def longest_silence(self) -> float:
        times = sorted(
            [self.began, self.ended, *(t for process in self.processes for t in process.times)]
        )
        return max(later - earlier for earlier, later in itertools.pairwise(times))


def _require_size(path: Path, size: int) -> None:
    if not path.is_file() or path.stat().st_size != size:
        raise UnreadableError(f"{path} is missing, or has changed since the run.")


def _bare(values: dict[str, str]) -> dict[str, str]:
    return {key.removeprefix("other/"): value for key, value in values.items()}


def position_at(process: ProcessRecord, t: float) -> int:
    return bisect.bisect(process.updates, t, key=lambda update: update.t)
