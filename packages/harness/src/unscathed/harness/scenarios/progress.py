"""A line for each thing that happens in a phase, as it happens."""

import time

from unscathed.core.faults.wording import in_words
from unscathed.core.record.base import Side
from unscathed.core.record.events import (
    AnyEvent,
    Checkpoint,
    Effect,
    End,
    EngineLost,
    Fired,
    Launch,
    Membership,
    Outcome,
)
from unscathed.core.record.plan import PlannedPhase
from unscathed.core.text import listing
from unscathed.harness import terminal

# In a long run, ordinary steps are shown this far apart.
_STEPS_ALWAYS_SHOWN = 12
_QUIET_SECONDS = 2.0


class Progress:
    def __init__(self, side: Side, phase: PlannedPhase) -> None:
        self._label = f"{side}/{phase.name}"
        self._phase = phase
        self._launches = 0
        self._since_launch: set[tuple[str, int]] = set()
        self._last_step_shown = 0.0
        self._after_incident = False

    def show(self, event: AnyEvent) -> None:
        line = self._describe(event)
        # In a job without a supervisor, every rank reports the same things.
        key = (line or "", event.attempt if isinstance(event, Outcome) else 0)
        if line and not (isinstance(event, Outcome | Checkpoint) and key in self._since_launch):
            self._since_launch.add(key)
            self._after_incident = not isinstance(event, Outcome)
            terminal.note(f"{self._label:<17} {event.t:6.1f} s  {line}")

    def _describe(self, event: AnyEvent) -> str | None:
        if isinstance(event, Launch):
            self._launches += 1
            self._since_launch.clear()
            return "starting" if self._launches == 1 else "starting the command again"
        if isinstance(event, Fired):
            self._since_launch.clear()
            return f"fault: {in_words(self._phase.faults[event.index])}"
        if isinstance(event, Effect):
            return event.what
        if isinstance(event, Outcome) and event.event == "commit" and self._is_due(event.step):
            cells = "cell" if len(event.cells) == 1 else "cells"
            return f"step {event.step} committed on {cells} {listing(event.cells)}"
        if isinstance(event, Membership):
            return {
                "shrink": f"cell {event.cell} left: {event.reason}",
                "restart": f"cell {event.cell} is starting",
                "heal": f"cell {event.cell} healed from cell {event.donor}",
            }[event.event]
        if isinstance(event, EngineLost):
            return f"engine {event.engine} is being replaced: it {event.reason}"
        if isinstance(event, Checkpoint) and event.step and event.event != "saving":
            verb = "saved" if event.event == "saved" else "resumed from"
            return f"{verb} the checkpoint for step {event.step}"
        if isinstance(event, End) and event.outcome != "finished":
            return event.message
        return None

    def _is_due(self, step: int) -> bool:
        now = time.monotonic()
        early = step - self._phase.first_step < _STEPS_ALWAYS_SHOWN
        if early or self._after_incident or now - self._last_step_shown >= _QUIET_SECONDS:
            self._last_step_shown = now
            return True
        return False
