"""What `unscathed check` stores: the job, the plans, how each run ended, and the result."""

from typing import Annotated, Literal

from pydantic import Field

from unscathed.core.record.base import Contract, Count, Document, Model
from unscathed.core.record.result import Divergence, Result

SEARCH_FILE = "check.json"
TRIAL_FILE = "trial.json"
FILES_FILE = "files.jsonl"
SHRINKING = "shrinking"
"""The family of the plans that were run to simplify a failing one."""

# A control is a plan that is run again to settle a doubt. These are their folders, in the plan's.
WITHOUT_OUTSIDE_FILES = "without-outside-files"
"""The restart finds nothing of what training has written outside {out}."""
SIGNAL_TO_RANKS_ALONE = "signal-to-ranks-alone"
"""SIGTERM spares the processes that a rank has started."""
REPEATS = tuple(f"again-{number}" for number in range(1, 5))
"""Nothing is changed, which shows whether a difference comes by chance."""

Command = Annotated[tuple[str, ...], Field(min_length=1)]


class Service(Model):
    """It is ready once it listens on the port of that name, and has printed that text."""

    command: Command
    ready_port: str | None = None
    ready_output: str | None = None


class Replica(Model):
    command: Command
    restart_command: Command | None = None
    env: dict[str, str] = Field(default_factory=dict)


class Job(Model):
    replicas: Annotated[tuple[Replica, ...], Field(min_length=1)]
    folder: str
    services: tuple[Service, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    contract: Contract = "exact"


class Trigger(Model):
    """A fault, and the moment at which a process strikes it."""

    kind: Literal["kill", "preempt", "torn_write", "disk_full"]
    point: str
    step: Count
    # The updates that the process has made by then. A background writer does not count them.
    position: Count | None
    cell: Count = 0
    rank: Count = 0
    # Whether `point` is a name that the job gave to probe.point().
    named: bool = False
    # At the point `save`: which change to a file, and the size at which a write is cut.
    op: str | None = None
    # Counted among the changes with that `op`. The first release has `ordinal`, among them all.
    nth: Count | None = None
    ordinal: Count | None = None
    path: str | None = None
    size: Count | None = None
    # Whether it gives a save in the background the time to finish.
    waits: bool = False

    def __str__(self) -> str:
        who = " ".join(f"{n} {v}" for n, v in (("replica", self.cell), ("rank", self.rank)) if v)
        what = {"preempt": "SIGTERM"}.get(self.kind, self.kind.replace("_", " "))
        if self.named:
            when = f"at the point '{self.point}' of step {self.step}"
        elif self.point == "step_start":
            when = f"at the start of step {self.step}"
        elif self.point == "optimizer_step":
            when = f"after the update of step {self.step}"
        else:
            verb = {"mkdir": "creating", "remove": "removing", "rename": "the rename to"}
            verb |= {"write": "writing", "link": "linking"}
            when = f"{'before' if self.size is None else 'while'} {verb.get(str(self.op), self.op)}"
            when += f" {self.path}, ahead of step {self.step}"
        return f"{what}{who and f' of {who}'} {when}"


class FaultPlan(Model):
    # What the plan covers, such as "torn writes".
    family: str
    triggers: Annotated[tuple[Trigger, ...], Field(min_length=1)]
    # Whether its restarts are new interpreters, even if other starts are forked.
    cold_restarts: bool = False

    def __str__(self) -> str:
        return ", then ".join(map(str, self.triggers))


class Search(Document):
    """Plan N is run in `target/N`, counting from 1."""

    # With its secrets masked.
    job: Job
    # The whole job, encrypted, if that differs. It is empty if there was no key to do so.
    sealed_job: str | None = None
    budget_s: float | None
    max_plans: Count | None = None
    cold: bool = False
    # The folders in `baseline/` that the plans are held against. Any after the first two only show
    # what else differs between runs with no fault.
    baselines: tuple[Count, ...] = ()
    plans: tuple[FaultPlan, ...] = ()
    # How many of the plans have been run to their end.
    tried: Count = 0
    # False while the search runs, and if it was interrupted.
    has_ended: bool = True


class Launch(Model):
    """One start of a replica's command."""

    cell: Count
    started: float
    ended: float
    # `struck` is an end that a fault accounts for. `stopped` is one by the harness, and so is
    # `blocked`, of a job that a fault has left waiting.
    outcome: Literal["finished", "struck", "blocked", "crashed", "hung", "timeout", "stopped"]
    message: str = ""


class OutsideFiles(Model):
    """What a run did to files outside {out}."""

    # Those that it saved while it trained, and read after a restart.
    read_back: tuple[str, ...] = ()
    # Those that a resume read, and for which a file that was there before could stand in.
    resumed_from: tuple[str, ...] = ()
    # Those that could not be put back, each with the copy of its original if one was kept.
    left_alone: dict[str, str | None] = Field(default_factory=dict)
    # Why a change could not be made safe, and was refused.
    error: str | None = None


class StoredFile(Model):
    """A file in {out} as the job left it, or as it was before the job replaced or removed it."""

    path: str
    is_final: bool = True
    # When the job opened it and when it last wrote to it, on the clock of the events.
    opened: float = float("inf")
    written: float = float("inf")
    is_appended: bool = False
    # Tensors and strings are digests. None if the file is of no kind that we know, or is damaged.
    values: dict[str, str] | None = None
    # Under `tolerance`, the mean absolute value of each float tensor.
    magnitudes: dict[str, float] = Field(default_factory=dict)
    # Of a text: how many rows it has of each form, which is a row without its numbers. Of one that
    # is not final, only the rows that no final file has.
    rows: dict[str, Count] | None = None
    # Each process that wrote or moved it, and each path that it has had.
    writers: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    was_moved_in: bool = False
    is_mapped: bool = False


class TrialLog(Document):
    launches: tuple[Launch, ...]
    outside: OutsideFiles = OutsideFiles()
    # The size of each event file, so that one that has been cut is noticed.
    event_bytes: dict[str, Count]
    # The size of files.jsonl, which has a `StoredFile` on each line.
    files_bytes: Count | None = None
    # The first release has this instead: the float tensors of each file, or None if unreadable.
    final_files: dict[str, dict[str, str] | None] | None = None
    # The files in {out} that any process read after a restart.
    read_back: tuple[str, ...] = ()


class Cause(Model):
    check: str
    message: str
    divergence: Divergence | None
    # The smallest plan that shows it, and how many do.
    plan: Count
    faults: str
    plans: Count


class Coverage(Model):
    family: str
    planned: Count
    covered: Count


class SearchResult(Result):
    plans_tried: Count
    # Whether the user set a bound, or the search was interrupted, and the plans that this left.
    is_bounded: bool = False
    untried: tuple[str, ...] = ()
    causes: tuple[Cause, ...]
    coverage: tuple[Coverage, ...]
    notes: tuple[str, ...]
