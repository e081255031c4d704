"""The lines of events/*.jsonl, as readers see them. Writers use plain dictionaries."""

import sys
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from unscathed.core.faults.fault import Fault
from unscathed.core.record.base import Count, Model, Part, Side, Step
from unscathed.core.secrets import stored_value

# The stem of the file that holds execution's own events.
EXECUTION_FILE = "execution"

EndOutcome = Literal["finished", "crashed", "deadline", "stalled", "interrupted"]
FloatText = Annotated[str, Field(pattern=r"^-?([0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?|inf|nan)$")]


class Event(Model):
    """The collector numbers a phase's events from 0 and stamps them with its own clock."""

    seq: Count
    t: float


class Process(Event):
    """The first line of every file."""

    event: Literal["process"]
    format: int


class Begin(Event):
    event: Literal["begin"]
    side: Side
    phase: str


class Launch(Event):
    """The job's command was started, or started again."""

    event: Literal["launch"]


class End(Event):
    event: Literal["end"]
    outcome: EndOutcome
    message: str


class Fired(Event):
    """Stored before the fault strikes. `index` counts within the phase's planned faults."""

    event: Literal["fired"]
    index: Count
    # Of a node's loss, all that were on the node.
    cells: tuple[Count, ...] = ()
    engines: tuple[Count, ...] = ()


class Effect(Event):
    """What a fault has done, where no other event would show it."""

    event: Literal["effect"]
    index: Count
    what: str


class Reached(Event):
    """The points that a process has passed."""

    event: Literal["reached"]
    step: Step
    attempt: Count
    cell: Count
    rank: Count
    engine: Count | None
    points: tuple[str, ...]


class Timings(Event):
    """A rank's stages in one step. Only the profiler reads the other fields."""

    event: Literal["timings"]
    step: Step


class Outcome(Event):
    """`finish` closes the state after the last step, as `commit` closes a step."""

    event: Literal["commit", "finish", "abort"]
    step: Step
    attempt: Count
    cells: tuple[Count, ...] = ()


class Membership(Event):
    """`restart` is a cell's new processes starting; `heal` is their joining with state."""

    event: Literal["shrink", "restart", "heal"]
    step: Step
    cell: Count
    donor: Count | None = None
    reason: str = ""


class Checkpoint(Event):
    """`step` is the next step to train, so a start from nothing resumes at 0."""

    event: Literal["saving", "saved", "resumed"]
    step: Step
    pid: int


class Published(Event):
    """The weights from which `step` is to sample. They are version `step`."""

    event: Literal["published"]
    step: Step
    digest: str


class Served(Event):
    """`version` is what the engine believes, and `digest` what its live weights are."""

    event: Literal["served"]
    step: Step
    engine: Count
    version: Step | None
    digest: str
    samples: tuple[str, ...]


class EngineLost(Event):
    event: Literal["engine_lost"]
    step: Step
    engine: Count
    reason: str


@dataclass(frozen=True, slots=True)
class Entry:
    """One piece of state: a tensor's digest, or the text of a plain value."""

    part: Part
    name: str
    scope: Literal["shard", "micro_batch", "rank"] = "shard"
    micro_batch: Count | None = None
    dtype: str | None = None
    shape: tuple[Count, ...] = ()
    digest: str | None = None
    value: str | None = None

    def __post_init__(self) -> None:
        if (self.digest is None) == (self.value is None):
            raise ValueError(f"{self.name} needs either a digest or a value")
        if self.value is not None:
            # The first release stored strings as they were.
            object.__setattr__(self, "value", stored_value(self.name, self.value))

    @property
    def label(self) -> str:
        """The entry's name in its rank's dump, which is also what rules match."""
        batch = "" if self.micro_batch is None else f"micro_batch.{self.micro_batch}/"
        return sys.intern(f"{self.part}/{batch}{self.name}")


@dataclass(slots=True)
class Evidence:
    """What one rank saw in an attempt. A rank may send it in several pieces.

    It is no `Event`, since a large job has millions and a pydantic model takes over a kilobyte.
    """

    seq: Count
    t: float
    event: Literal["evidence"]
    step: Step
    attempt: Count
    cell: Count
    rank: Count
    shard: str
    entries: tuple[Entry, ...] = ()
    samples: tuple[str, ...] = ()
    metrics: tuple[tuple[str, FloatText], ...] = ()
    dump: Annotated[str, Field(pattern=r"^dumps(/[A-Za-z0-9_]+)+\.safetensors$")] | None = None


_OfTraining = Process | Begin | Launch | End | Fired | Outcome | Membership | Checkpoint | Evidence
AnyEvent = _OfTraining | Effect | Reached | Timings | Published | Served | EngineLost
EVENT: TypeAdapter[AnyEvent] = TypeAdapter(Annotated[AnyEvent, Field(discriminator="event")])


class Stall:
    """Finds, in the events after a fault, the commit with which training goes on.

    Until its cell is dropped or the rank is back, a survivor may commit in the dead rank's name.
    """

    def __init__(self, fault: Fault) -> None:
        self.fault = fault
        self._noticed = fault.is_action or fault.traits.stops_nothing or fault.engine is not None

    def ends_with(self, event: AnyEvent) -> bool:
        if self.fault.traits.strikes_the_job:
            self._noticed |= event.event in ("launch", "resumed")
            return self._noticed and event.event in ("commit", "finish")
        if isinstance(event, Evidence):
            self._noticed |= (event.cell, event.rank) == (self.fault.cell, self.fault.rank)
        elif isinstance(event, Outcome):
            return event.event != "abort" and (self._noticed or self.fault.cell not in event.cells)
        elif isinstance(event, Membership):
            self._noticed |= event.cell == self.fault.cell
        else:
            self._noticed |= isinstance(event, Launch)
        return False
