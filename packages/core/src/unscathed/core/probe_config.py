"""What `unscathed check` tells the probe and the guards of one run. Standard library only."""

import json
import os
from dataclasses import asdict, dataclass

from unscathed.core.faults.fault import Fault, Faults
from unscathed.core.probe_variables import CONFIG_VARIABLE

CONFIG_FILE = "config.json"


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

    def store(self, path: os.PathLike[str]) -> None:
        with open(path, "w") as file:
            json.dump(asdict(self), file)

    @classmethod
    def load(cls, path: str) -> "ProbeConfig":
        with open(path) as file:
            fields = json.load(file)
        for name in ("faults", "crash_points"):
            fields[name] = tuple(Fault(**keys) for keys in fields[name])
        return cls(**fields)


def given_config() -> ProbeConfig | None:
    """None unless this process belongs to a job that is being checked."""
    path = os.environ.get(CONFIG_VARIABLE)
    return ProbeConfig.load(path) if path else None
