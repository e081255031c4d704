"""What the harness tells the guards, through files in the check's scratch folder."""

import json
import os
from typing import Any, NamedTuple

CURRENT_RUN = "current"
"""A link to the shared folder of the run that is under way."""
RECORDING = "recording"
"""A link to the folder of the crash states."""
_FILTER, _RUN = "filter.json", "guard.json"


class Filter(NamedTuple):
    """Which of the costlier calls wait for the guard. It holds for a whole check."""

    sees_lookups: bool = False
    sees_requests: bool = False

    def store(self, scratch: str) -> None:
        _store(self, scratch, _FILTER)

    @classmethod
    def load(cls, scratch: str) -> "Filter":
        return cls(*_load(scratch, _FILTER))


class RunSettings(NamedTuple):
    # The folder for the files that the job replaces or removes.
    kept: str
    # The folders outside {out} whose changes are not undone.
    unguarded: list[str]
    # Whether a restart is to find nothing of what training has written outside {out}.
    forgets_saves: bool

    def store(self, shared: str) -> None:
        _store(self, shared, _RUN)

    @classmethod
    def load(cls, shared: str) -> "RunSettings":
        return cls(*_load(shared, _RUN))


def _store(fields: tuple[object, ...], folder: str, name: str) -> None:
    with open(os.path.join(folder, name), "w") as file:
        json.dump(fields, file)


def _load(folder: str, name: str) -> list[Any]:
    with open(os.path.join(folder, name)) as file:
        return list(json.load(file))
