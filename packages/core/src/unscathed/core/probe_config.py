"""What `unscathed check` tells the probe and the guards of one run. Standard library only."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from unscathed.core.faults.fault import Fault, Faults
from unscathed.core.probe_variables import CONFIG_VARIABLE

CONFIG_FILE = "config.json"


class Repair(NamedTuple):
    """Putting a resumed job's variables right, from a run with no fault."""

    # Where that run keeps them.
    folder: str
    # In that run, the positions at which to keep them, or none for all. None in a run with faults.
    captures: Sequence[int] | None = None
    # Those with these names are put right in each resume, since the user allows their loss.
    allowed: Sequence[str] = ()
    # These too in the last resume, or if that is None, all that differ.
    suspects: Sequence[str] | None = ()


@dataclass(frozen=True)
class ProbeConfig:
    # The run's folder, the job's {out} in it, and the folder of the marks.
    folder: str
    out: str
    shared: str
    faults: Faults
    # In the run that records crash states, the faults whose states are wanted. None strikes.
    crash_points: Faults
    # What to mask, and the salt of the digests of strings.
    secrets: list[str]
    salt: str
    # The addresses of the preloaders, and whether rank 0 restarts without one.
    preloaders: list[str]
    cold_restarts: bool
    # Whether a signal also reaches the processes that a rank has started.
    signals_the_group: bool
    # How many updates the job makes, once its first run has shown that.
    updates: int | None
    cells: int
    heals_live: bool
    dumps_everything: bool
    # Added to each update.
    pause_s: float
    # A job that has made no update for this long is waiting for a write.
    patience_s: float
    # Whether the user has given several sizes, and whether a restart might have another anyway.
    has_sizes: bool = False
    may_resize: bool = False
    # Whether dropout and batch statistics are switched off.
    is_steadied: bool = False
    # Whether a scheduler sends the SIGTERM of a preemption.
    has_scheduler: bool = False
    # Whether {out} is a folder of the user's, which must stay.
    keeps_out: bool = False
    # The file that has the position of each of the baseline's states.
    known_states: str = ""
    # The positions of the baseline's checkpoints, and the kinds of file that are logs.
    saves: Sequence[int] = ()
    logs: Sequence[str] = ()
    # Whether a job on the baseline's track may go unobserved, and be ended at a save.
    skips_steps: bool = False
    ends_on_rejoining: bool = False
    # The job is ended once it has made so many updates.
    last_update: int | None = None
    repair: Repair | None = None

    def store(self, path: os.PathLike[str]) -> None:
        with open(path, "w") as file:
            json.dump(asdict(self), file)

    @classmethod
    def load(cls, path: str) -> "ProbeConfig":
        with open(path) as file:
            fields = json.load(file)
        for name in ("faults", "crash_points"):
            fields[name] = tuple(Fault(**keys) for keys in fields[name])
        return cls(**fields | {"repair": fields["repair"] and Repair(*fields["repair"])})


def given_config() -> ProbeConfig | None:
    """None unless this process belongs to a job that is being checked."""
    path = os.environ.get(CONFIG_VARIABLE)
    return ProbeConfig.load(path) if path else None
