import os
import uuid

import psutil


class Family:
    """All processes that descend from one started with `env`, even those that were orphaned."""

    def __init__(self):
        self._mark = uuid.uuid4().hex

    @property
    def env(self):
        return {**os.environ, "UNSCATHED_TEST_FAMILY": self._mark}

    def alive(self):
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("UNSCATHED_TEST_FAMILY") == self._mark
        ]
