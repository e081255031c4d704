"""How far the job is, as far as a process can tell, and what follows from that.

A state that the baseline had is recorded by its id alone, and tells the process its position. A
long job that is on the baseline's track is then observed only where something happens. One that
has left it is observed at every step.
"""

import hashlib
import json
import os
import sys
import time

from unscathed.core.marks import END_JOB, FIRED, REACHED_END, await_marks, is_marked, mark
from unscathed.probe._attached.process import AttachedProcess

_AT_END = "at-end-{}-{}-{}"
# So many updates are observed after a start, before a fault and before the end.
_MARGIN = 2
_LONGEST_LAG_S = 60.0


class Progress:
    def __init__(self, process: AttachedProcess) -> None:
        self._process, self._config = process, process.config
        self._known: dict[str, int] = {}
        if self._config.known_states:
            with open(self._config.known_states) as file:
                self._known = json.load(file)
        # That of the next update, if the last one was the baseline's.
        self._position: int | None = None

    @property
    def observes(self) -> bool:
        """Whether the next update is to be read."""
        process, config, position = self._process, self._config, self._position
        if not config.skips_steps or position is None or process.updates < _MARGIN:
            return True
        if position in config.saves or position >= (config.updates or 0) - _MARGIN:
            return True
        if process.generation and not config.ends_on_rejoining:
            return True
        awaited = [*config.faults[process.generation :][:1], *config.crash_points]
        is_near = any(abs((f.updates or 0) - process.updates) <= _MARGIN for f in awaited)
        return is_near or is_marked(config.shared, FIRED.format(process.generation))

    def fields_of(self, state: dict[str, str]) -> dict[str, object]:
        """Call with the state of each update that is observed."""
        name = hashlib.blake2b(
            json.dumps(state, sort_keys=True).encode(), digest_size=12
        ).hexdigest()
        self._position = self._known.get(name)
        return {"state_id": name} | ({"state": state} if self._position is None else {})

    def update_recorded(self) -> None:
        process, config, position = self._process, self._config, self._position
        self._position = None if position is None else position + 1
        if position in config.saves and config.skips_steps and process.generation:
            process.tell("list")

    def end_if_due(self) -> None:
        process, config = self._process, self._config
        made = self._position or process.updates
        if config.last_update is not None and made >= config.last_update:
            process.tell("quiet")
            mark(config.shared, REACHED_END)
            process.before_end()
            self._end_job()
        is_past_all = process.generation == len(config.faults) and process.updates > _MARGIN
        if config.ends_on_rejoining and is_past_all and (self._position or 0) - 1 in config.saves:
            process.record("rejoined")
            self._end_job()

    def _end_job(self) -> None:
        """The harness does it, once every rank is here. None of the job's own code runs on."""
        process, shared = self._process, self._config.shared
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        ranks = range(process.world or 1)
        cells = range(self._config.cells)
        mark(shared, _AT_END.format(process.generation, process.cell, process.rank))
        everyone = [_AT_END.format(process.generation, c, r) for c in cells for r in ranks]
        await_marks(shared, everyone, _LONGEST_LAG_S)
        mark(shared, END_JOB.format(process.generation))
        while os.path.isdir(shared):
            time.sleep(1)
