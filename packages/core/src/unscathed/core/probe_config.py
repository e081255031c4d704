"""What `unscathed check` tells the probe in each process of a job. Standard library only."""

import json
import os
from dataclasses import asdict, dataclass

from unscathed.core.faults.fault import Fault, Faults

CONFIG_VARIABLE = "UNSCATHED_PROBE_CONFIG"
CELL_VARIABLE = "UNSCATHED_CELL"


@dataclass(frozen=True)
class ProbeConfig:
    # The run's folder, the job's {out} in it, and the folder of the marks.
    folder: str
    out: str
    shared: str
    faults: Faults
    # What to mask, and the salt of the digests of strings.
    secrets: list[str]
    salt: str
    # The addresses of the preloaders, and whether rank 0 restarts without one.
    preloaders: list[str]
    cold_restarts: bool
    # Whether SIGTERM also reaches the processes that a rank has started.
    signals_the_group: bool
    # How many updates the job makes, once its first run has shown that.
    updates: int | None
    cells: int
    heals_live: bool
    dumps_everything: bool
    # Added to each update.
    pause_s: float

    def store(self, path: os.PathLike[str]) -> None:
        with open(path, "w") as file:
            json.dump(asdict(self), file)


def given_config() -> ProbeConfig | None:
    """None unless this process belongs to a job that is being checked."""
    if not (path := os.environ.get(CONFIG_VARIABLE)):
        return None
    with open(path) as file:
        fields = json.load(file)
    return ProbeConfig(**fields | {"faults": tuple(Fault(**keys) for keys in fields["faults"])})
