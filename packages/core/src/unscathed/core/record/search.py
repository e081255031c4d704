"""What `unscathed check` stores: the job, the plans, how each run ended, and the result."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from unscathed.core.faults.fault import Faults
from unscathed.core.faults.wording import in_words
from unscathed.core.record.base import Contract, Count, Document, Model
from unscathed.core.record.events import EndOutcome

SEARCH_FILE = "check.json"
TRIAL_FILE = "trial.json"
FILES_FILE = "files.jsonl"
DISTANCES_FILE = "distances.json"
SHRINKING = "shrinking"
"""The family of the plans that were run to simplify a failing one."""
GIVEN = "faults that were asked for"
"""That of the plan which the user has spelt out."""
LEAD_IN = "lead-in"
"""That of the first faults of such a plan, run alone to learn where the job then resumes."""

# A control is a plan that is run again to settle a doubt. These are their folders, in the plan's.
WITHOUT_OUTSIDE_FILES = "without-outside-files"
"""The restart finds nothing of what training has written outside {out}."""
SIGNAL_TO_RANKS_ALONE = "signal-to-ranks-alone"
"""SIGTERM reaches all ranks at once, and spares the processes that they have started."""
STEADIED = "without-dropout"
STEADIED_BASELINE = "without-dropout-or-fault"
"""Dropout and batch statistics are switched off, so that two sizes can be compared."""
REPAIRED = "repaired-{}"
"""Some of what the resume got wrong is put right from a run with no fault."""
REPEATS = tuple(f"again-{number}" for number in range(1, 5))
"""Nothing is changed, which shows whether a difference comes by chance."""

LaunchOutcome = Literal["finished", "crashed", "struck", "blocked", "stopped", "hung", "timeout"]
"""`struck` is an end that a fault accounts for. The harness brings about the last four: it restarts
a job that a fault has `blocked`, and a job is `stopped` once the run is over for another reason."""

END_OUTCOMES: dict[LaunchOutcome, EndOutcome] = {
    "finished": "finished",
    "crashed": "crashed",
    "hung": "stalled",
    "timeout": "deadline",
}
"""The outcomes that end a run, as the event `end` calls them."""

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
    # The one plan to try, if the user has spelt it out.
    faults: Faults = ()
    # The kinds of fault to try, or `all`. Empty for the default ones.
    kinds: tuple[str, ...] = ()
    emulate_cuda: bool = False
    # What {ranks} is with no fault, and then what it may be after a resize.
    ranks: tuple[Count, ...] = ()
    # On how many nodes the command runs, and whose they are. With none, it runs once, right here.
    nodes: Count = 0
    backend: str = "local"
    address: str | None = None
    # The folder in which the job always saves, if it takes no {out}.
    dir: str | None = None
    # After how many updates it is ended.
    steps: Count | None = None
    # Patterns for the names of state that it loses on purpose.
    allow: tuple[str, ...] = ()
    # The user's own test of a finished {out}.
    verify: Command | None = None
    # As the options of the search.
    jobs: Count | None = None
    fails_fast: bool = False
    # The option by which its script seems to resume, for advice.
    resume_option: str | None = None
    # Its folder, from the top of the Git checkout that it is in.
    folder_in_checkout: str | None = None


class FaultPlan(Model):
    """The faults of one run in a search."""

    # What the plan covers, such as "torn writes".
    family: str
    faults: Faults
    # Whether its restarts are new interpreters, even if other starts are forked.
    cold_restarts: bool = False

    @property
    def is_counted(self) -> bool:
        """Whether it is one of the search's own plans, and not run for the sake of another."""
        return self.family not in (SHRINKING, LEAD_IN)

    def __str__(self) -> str:
        return in_words(*self.faults)


class StoredSearch(Document):
    """check.json. Plan N is run in `target/N`, counting from 1."""

    format: int = 2
    # With its secrets masked.
    job: Job
    # The whole job, encrypted, if that differs. It is empty if there was no key to do so.
    sealed_job: str | None = None
    budget_s: float | None
    max_plans: Count | None = None
    fails_fast: bool = False
    cold: bool = False
    # The names that the job's `allow` matched.
    allowed: tuple[str, ...] = ()
    # The folders in `baseline/` that the plans are held against. Any after the first two only show
    # what else differs between runs with no fault.
    baselines: tuple[Count, ...] = ()
    plans: tuple[FaultPlan, ...] = ()
    # How many more there would be, but for their leaving the same files as one of these.
    equal_states: Count = 0
    # How many of the plans have been run to their end.
    tried: Count = 0
    # False while the search runs, and if it was interrupted.
    has_ended: bool = True

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, fields: Any) -> Any:
        if fields.get("format") != 1:
            return fields
        try:
            plans = [{**p, "faults": [*map(_fault_of, p["triggers"])]} for p in fields["plans"]]
        except (LookupError, TypeError):
            raise ValueError("its plans are not those of format 1") from None
        return {**fields, "format": 2, "plans": plans}


def _fault_of(trigger: dict[str, Any]) -> dict[str, Any]:
    """Format 1 called a fault a trigger, and gave a save the number of the step after it."""
    step = trigger["step"] - bool(trigger["op"])
    return {**trigger, "step": step, "updates": trigger["position"]}


class Launch(Model):
    """One start of a replica's command. With nodes, `cell` is the node."""

    cell: Count
    started: float
    ended: float
    outcome: LaunchOutcome
    # What the job did, such as "exited with code 1".
    message: str = ""
    # Of a crash, the last line of the job's own code in its traceback.
    file: str | None = None
    line: Count | None = None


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
    # Whether it was written through a mapping whose changes we did not follow.
    is_mapped: bool = False
    # Whether it holds data though no write was seen, as with io_uring.
    is_unexplained: bool = False


class Spoiling(Model):
    """What a fault did to {out} between the job's death and its restart."""

    # Empty if it found no file to strike.
    effect: str = ""
    # When the job had opened each file that was still there, and sound.
    sound_files: tuple[float, ...] = ()


class Distances(Document):
    """Under `tolerance`: by the names of two dumps, how far apart they were in each part."""

    pairs: dict[str, dict[str, float]]


class Partition(Model):
    """From when to when a node was cut off."""

    node: Count
    began: float
    ended: float


class TrialLog(Document):
    launches: tuple[Launch, ...]
    # By the index of the fault.
    spoilings: dict[int, Spoiling] = Field(default_factory=dict)
    partitions: dict[int, Partition] = Field(default_factory=dict)
    outside: OutsideFiles = OutsideFiles()
    # The size of each event file, so that one that has been cut is noticed.
    event_bytes: dict[str, Count]
    # The size of files.jsonl, which has a `StoredFile` on each line.
    files_bytes: Count | None = None
    # The first release has this instead: the float tensors of each file, or None if unreadable.
    final_files: dict[str, dict[str, str] | None] | None = None
    # The files in {out} that any process read after a restart.
    read_back: tuple[str, ...] = ()
    # What went wrong in the user's own test. Empty if it passed, and None if it was not run.
    verification: str | None = None
    # Of a run that was ended early, the plan that shows how it would have gone on.
    witness: Count | None = None
