"""The table of the kinds of fault. docs/architecture.md shows how to add one."""

from dataclasses import dataclass
from signal import SIGKILL, SIGSEGV, SIGSTOP, SIGTERM, Signals
from typing import Literal

from unscathed.core.faults.points import ENGINE_POINTS, HEAL_POINTS, POINTS


def _any_point(default: str) -> tuple[str, ...]:
    return default, *(point for point in POINTS if point not in (default, "generate"))


@dataclass(frozen=True)
class Kind:
    """What the planners, the runner and the checks need to know about one kind of fault.

    The defaults describe a fault that ends or halts one rank, at any point of a step.
    """

    name: str
    description: str
    # What it strikes. The fault's cell and rank say whose, or else only when.
    victim: Literal["rank", "save", "cell", "node", "all ranks", "supervisor"] = "rank"
    # What must follow in the record, to prove that it struck: the job replaces its victim, or the
    # victim lives on and its injector reports what it did.
    evidence: Literal["replacement", "report", "none"] = "replacement"
    # Where it can strike, with the default first.
    points: tuple[str, ...] = _any_point("before_allreduce")
    # The keys of a fault that only some kinds take.
    options: tuple[str, ...] = ()
    # The signal that makes it happen from outside its victim, which the key `delay` asks for.
    signal: Signals | None = None
    # Whether the job's own handlers run, and so may save at a step at which it usually does not.
    is_catchable: bool = False
    # Whether it is a request to stop, after which a job may finish its step, save and exit with 0.
    is_graceful: bool = False
    # Whether it changes the state, so that no job comes through it with equal bits.
    corrupts: bool = False

    @property
    def ends_a_rank(self) -> bool:
        """Whether it ends or halts one rank, and nothing else."""
        return self.victim == "rank" and self.evidence == "replacement"

    @property
    def stops_nothing(self) -> bool:
        return self.evidence == "report"

    @property
    def strikes_a_save(self) -> bool:
        return self.victim == "save"

    @property
    def strikes_the_job(self) -> bool:
        return self.victim in ("all ranks", "supervisor")

    @property
    def is_action(self) -> bool:
        """Whether the job carries it out itself, on a whole cell."""
        return self.victim == "cell"

    @property
    def is_searched(self) -> bool:
        """Whether `random` and `explore` try it. A sound job survives these on any backend."""
        return not self.corrupts and self.victim not in ("cell", "node")

    @property
    def strikes_unmodified_jobs(self) -> bool:
        """Whether `check` can make it happen."""
        return self.ends_a_rank or self.strikes_a_save

    @property
    def points_on_an_engine(self) -> tuple[str, ...]:
        return ENGINE_POINTS if self.ends_a_rank or self.takes("factor") else ()

    def takes(self, option: str) -> bool:
        return self.signal is not None if option == "delay" else option in self.options


_TABLE = (
    Kind("kill", "the rank gets SIGKILL", signal=SIGKILL),
    Kind("exit", "the rank exits at once with code 1, with no clean-up"),
    Kind("segfault", "the rank reads address zero", signal=SIGSEGV),
    Kind("exception", "a RuntimeError is raised in the rank", is_catchable=True),
    Kind("preempt", "the rank gets SIGTERM", signal=SIGTERM, is_catchable=True, is_graceful=True),
    Kind(
        "stop",
        "the rank gets SIGSTOP; with wake=true it goes on after its eviction",
        options=("wake",),
        signal=SIGSTOP,
    ),
    Kind("hang", "the rank's main thread waits for good, and its other threads run on"),
    Kind("deadlock", "the rank waits for a lock that it holds, and keeps the GIL"),
    Kind(
        "collective_error",
        "a collective between cells fails on this rank alone",
        evidence="none",
        points=("in_allreduce", "connect", *HEAL_POINTS),
    ),
    Kind(
        "slow",
        "one stage of the rank's steps takes longer, from this step on",
        evidence="report",
        points=_any_point("backward"),
        options=("factor", "steps"),
    ),
    Kind("bitflip", "one bit of one live weight is flipped", evidence="report", corrupts=True),
    Kind("nan", "one live weight becomes NaN", evidence="report", corrupts=True),
    Kind(
        "torn_write",
        "the process that writes a checkpoint dies part-way through a file",
        victim="save",
        points=("save",),
        options=("size",),
    ),
    Kind(
        "disk_full",
        "the writes of one checkpoint fail part-way through a file",
        victim="save",
        evidence="report",
        points=("save",),
        options=("size",),
    ),
    Kind("kill_all", "every rank of every cell gets SIGKILL", victim="all ranks", signal=SIGKILL),
    Kind("kill_supervisor", "the supervisor gets SIGKILL", victim="supervisor", signal=SIGKILL),
    Kind("node_loss", "the rank's Ray node is lost, with all that runs on it", victim="node"),
    Kind(
        "stop_cell",
        "the cell is stopped at the end of the step",
        victim="cell",
        points=("step_end",),
    ),
    Kind(
        "start_cell",
        "the cell is started at the end of the step, and the job waits for its heal",
        victim="cell",
        points=("step_end",),
    ),
)
FAULT_KINDS = {kind.name: kind for kind in _TABLE}
SEARCHED_KINDS = tuple(kind for kind in _TABLE if kind.is_searched)
