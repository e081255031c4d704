"""Slowing the replicas of a healing job down, until a lost one has joined them again.

A small job would otherwise end before that one has even started, and nothing would heal. They
cannot simply wait, since a replica joins only when the others begin a step.
"""

import time

from unscathed.core.marks import WENT_ON, faults_fired, is_marked, mark
from unscathed.probe._attached.process_log import ProcessLog

_JOINED = "joined-{}-{}"
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.125, 8.0
# A replica that is asked to stop, or whose save fails, may make this many more before it ends.
_LAST_UPDATES = 2


class Pacer:
    def __init__(self, log: ProcessLog) -> None:
        self._log, self._config, self._shared = log, log.config, log.config.shared
        self._pause_s = _FIRST_PAUSE_S
        self._updates_since_struck = 0

    def let_others_join(self) -> None:
        """Call after each update."""
        log, faults = self._log, self._config.faults[: faults_fired(self._shared)]
        struck = [fault.cell for fault in faults]
        self._updates_since_struck += log.cell in struck[log.generation :]
        if not 0 < self._updates_since_struck <= _LAST_UPDATES:
            mark(self._shared, _JOINED.format(log.cell, struck.count(log.cell)))
        others = (_JOINED.format(cell, struck.count(cell)) for cell in range(self._config.cells))
        if all(is_marked(self._shared, name) for name in others):
            self._pause_s = _FIRST_PAUSE_S
            return
        # Its first such update may be the one that the lost replica still took part in.
        if struck and self._pause_s > _FIRST_PAUSE_S and struck[-1] != log.cell:
            mark(self._shared, WENT_ON.format(len(struck) - 1))
        time.sleep(self._pause_s)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
