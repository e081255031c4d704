"""One run of the job, read from its folder."""

import bisect
import functools
import itertools
from collections import Counter
from pathlib import Path

from pydantic import ValidationError

from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.processes import Known, ProcessRecord, read_process
from unscathed.comparison.history.inferred.rollbacks import split_at_faults
from unscathed.core.errors import UnreadableError
from unscathed.core.faults.fault import Fault
from unscathed.core.files import json_lines
from unscathed.core.record.search import FILES_FILE, TRIAL_FILE, Launch, StoredFile, TrialLog

Start = dict[Place, ProcessRecord]
"""The processes that trained together."""


class Trial:
    def __init__(
        self,
        folder: Path,
        faults: tuple[Fault, ...] = (),
        log: TrialLog | None = None,
        like: "Trial | None" = None,
    ) -> None:
        """`like` is the baseline, whose states the record names by their ids alone."""
        self.folder, self.faults = folder, faults
        self.log = log or TrialLog.load(folder / TRIAL_FILE)
        paths = {folder / "events" / Path(name).name: n for name, n in self.log.event_bytes.items()}
        for path, size in paths.items():
            _require_size(path, size)
        recorded = filter(
            None, (read_process(path, like.by_state_id if like else {}) for path in paths)
        )
        self.processes = split_at_faults(sorted(recorded, key=lambda p: p.times[0]), faults)
        training = [process for process in self.processes if process.updates]
        self.training = [process for process in training if not self._is_stray(process, training)]
        # When each fault struck, by its index.
        self.fired = {
            i: t for process in reversed(self.processes) for i, t in process.fired.items()
        }

    @functools.cached_property
    def starts(self) -> list[Start]:
        """A launcher may start its ranks several times after one fault, and in other numbers."""
        starts: dict[tuple[int, int | None, int], Start] = {}
        seen = Counter[tuple[int, int | None, Place]]()
        for process in self.training:
            kind = process.generation, process.updates[0].world
            seen[(*kind, process.place)] += 1
            starts.setdefault((*kind, seen[(*kind, process.place)]), {})[process.place] = process
        in_order = sorted(starts, key=lambda key: key[0])
        return [dict(sorted(starts[key].items())) for key in in_order]

    @functools.cached_property
    def by_state_id(self) -> Known:
        """Of the states that only one position has."""
        found = [(u.state_id, p, at) for p in self.training for at, u in enumerate(p.updates)]
        counts = Counter(name for name, _ in {(name, at) for name, _, at in found})
        return {name: (process, at) for name, process, at in found if counts[name] == 1}

    @property
    def has_rejoined(self) -> bool:
        return any(process.rejoined_at is not None for process in self.training)

    @property
    def have_all_struck(self) -> bool:
        has_effects = all(spoiling.effect for spoiling in self.log.spoilings.values())
        return len(self.fired) == len(self.faults) and has_effects and not self.failed_cuts

    @property
    def failed_cuts(self) -> list[Fault]:
        """The partitions that were asked for, and did not come about."""
        asked = (index for index in self.fired if self.faults[index].traits.cuts_off)
        return [self.faults[index] for index in asked if index not in self.log.partitions]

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

    def _is_stray(self, process: ProcessRecord, training: list[ProcessRecord]) -> bool:
        """Whether it trained on a side of a partition that saved nothing, while the other did."""
        for cut in self.log.partitions.values():
            begun = [p for p in training if p.generation and cut.began < p.updates[0].t < cut.ended]
            saving = {p.node == cut.node for p in begun if any(e.binary for e in p.files)}
            is_begun = any(other is process for other in begun)
            if is_begun and not process.cell and saving == {process.node != cut.node}:
                return True
        return False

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


def world_of(start: Start) -> int:
    return next(iter(start.values())).updates[0].world or 1


def position_at(process: ProcessRecord, t: float) -> int:
    return bisect.bisect(process.updates, t, key=lambda update: update.t)
