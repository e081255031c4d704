"""The table of the kinds of fault. docs/architecture.md shows how to add one."""

from dataclasses import dataclass
from signal import SIGINT, SIGKILL, SIGSEGV, SIGSTOP, SIGTERM, Signals
from typing import Literal

from unscathed.core.faults.points import ENGINE_POINTS, FILE_OPS, HEAL_POINTS, POINTS


def _any_point(default: str) -> tuple[str, ...]:
    return default, *(point for point in POINTS if point not in (default, "generate"))


@dataclass(frozen=True)
class Kind:
    """What the planners, the runner and the checks need to know about one kind of fault.

    The defaults describe a fault that ends or halts one rank, at any point of a step.
    """

    name: str
    description: str
    # What it strikes. The fault's cell and rank say whose, or else only when. With `storage` it
    # strikes a call that reads or changes a file. With `files` it kills the job, and spoils them.
    victim: Literal["rank", "storage", "files", "cell", "node", "all ranks", "supervisor"] = "rank"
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
    # Whether its victim stays, and does nothing more.
    halts: bool = False
    # Whether nothing fails or dies of it, so that a job which hangs has only itself to blame.
    only_delays: bool = False
    # For a fault in storage, the operations that it can strike, with the default first.
    ops: tuple[str, ...] = ()
    # Whether `check` tries it without being asked, and whether it is of no use to `run`.
    is_default: bool = False
    is_for_check_alone: bool = False
    # Whether `random` and `explore` may draw it. One more such kind changes the plan of each seed.
    is_drawn: bool = True

    @property
    def ends_a_rank(self) -> bool:
        """Whether it ends or halts one rank, and nothing else."""
        return self.victim == "rank" and self.evidence == "replacement"

    @property
    def stops_nothing(self) -> bool:
        return self.evidence == "report"

    @property
    def strikes_a_save(self) -> bool:
        return self.victim == "storage"

    @property
    def kills(self) -> bool:
        """Whether its victim gets SIGKILL, and so does nothing about it."""
        return self.signal == SIGKILL or (self.strikes_a_save and not self.stops_nothing)

    @property
    def spoils_files(self) -> bool:
        return self.victim == "files"

    @property
    def resizes(self) -> bool:
        return self.takes("to")

    @property
    def cuts_off(self) -> bool:
        return self.victim == "node" and self.stops_nothing

    @property
    def file_ops(self) -> tuple[str, ...]:
        """The operations on a file at which it can strike. A signal can come at any."""
        return self.ops or (tuple(FILE_OPS) if self.signal and self.ends_a_rank else ())

    @property
    def may_be_outlived(self) -> bool:
        """Whether the job may deal with it and train on, with no restart."""
        return self.is_catchable or self.corrupts or self.cuts_off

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
        is_survived = not self.corrupts and self.victim not in ("cell", "node")
        return is_survived and self.is_drawn and not self.is_for_check_alone

    @property
    def strikes_unmodified_jobs(self) -> bool:
        """Whether `check` can make it happen."""
        strikes_elsewhere = self.victim in ("storage", "files", "node")
        return self.ends_a_rank or strikes_elsewhere or self.name == "nan"

    @property
    def points_on_an_engine(self) -> tuple[str, ...]:
        return ENGINE_POINTS if self.ends_a_rank or self.takes("factor") else ()

    def takes(self, option: str) -> bool:
        if self.is_catchable and option in ("cut", "writes"):
            return True
        return self.signal is not None if option == "delay" else option in self.options


_TABLE = (
    Kind("kill", "the rank gets SIGKILL", options=("ranks",), signal=SIGKILL, is_default=True),
    Kind("exit", "the rank exits at once with code 1, with no clean-up"),
    Kind("segfault", "the rank reads address zero", signal=SIGSEGV),
    Kind("exception", "a RuntimeError is raised in the rank", is_catchable=True, is_default=True),
    Kind(
        "out_of_memory",
        "torch's OutOfMemoryError is raised in the rank",
        is_catchable=True,
        is_default=True,
        is_drawn=False,
    ),
    Kind(
        "preempt",
        "the rank gets SIGTERM",
        options=("ranks",),
        signal=SIGTERM,
        is_catchable=True,
        is_graceful=True,
        is_default=True,
    ),
    Kind(
        "interrupt",
        "the rank gets SIGINT, as from Ctrl-C",
        options=("ranks",),
        signal=SIGINT,
        is_catchable=True,
        is_graceful=True,
        is_default=True,
        is_drawn=False,
    ),
    Kind(
        "stop",
        "the rank gets SIGSTOP; with wake=true it goes on after its eviction",
        options=("wake",),
        signal=SIGSTOP,
        halts=True,
        is_default=True,
    ),
    Kind(
        "hang",
        "the rank's main thread waits for good, and its other threads run on",
        halts=True,
        is_default=True,
    ),
    Kind("deadlock", "the rank waits for a lock that it holds, and keeps the GIL", halts=True),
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
    Kind(
        "nan",
        "one live weight becomes NaN; in check, one output of the model does",
        evidence="report",
        corrupts=True,
    ),
    Kind(
        "torn_write",
        "the process that writes a checkpoint dies part-way through a file",
        victim="storage",
        points=("save",),
        options=("size", "ranks"),
        ops=("write", "append"),
        is_default=True,
    ),
    Kind(
        "disk_full",
        "the writes of one checkpoint fail part-way through a file",
        victim="storage",
        evidence="report",
        points=("save",),
        options=("size", "ranks"),
        ops=("write", "append"),
        is_default=True,
    ),
    Kind(
        "io_error",
        "one write, rename or read fails with EIO; in S3, with 503 or a time-out",
        victim="storage",
        evidence="report",
        points=("save",),
        options=("size", "timeout"),
        ops=tuple(FILE_OPS),
        is_default=True,
        is_for_check_alone=True,
    ),
    Kind(
        "slow_write",
        "one write waits until training has overtaken it, and the job is then killed",
        victim="storage",
        evidence="report",
        points=("save",),
        options=("steps", "writes", "cut"),
        only_delays=True,
        ops=("write", "rename", "part"),
        is_default=True,
        is_for_check_alone=True,
    ),
    Kind(
        "damage",
        "the job is killed, and a file of its newest checkpoint loses its second half",
        victim="files",
        points=_any_point("optimizer_step"),
        is_for_check_alone=True,
    ),
    Kind(
        "late_file",
        "in a resume, one rank does not yet see a file that the others do",
        victim="storage",
        evidence="report",
        points=("save",),
        only_delays=True,
        ops=("read",),
        is_for_check_alone=True,
    ),
    Kind(
        "power_loss",
        "the job is killed, and loses what it has not synced",
        victim="files",
        points=_any_point("optimizer_step"),
        options=("loss", "ranks"),
        ops=tuple(FILE_OPS),
        is_for_check_alone=True,
    ),
    Kind(
        "resize",
        "the job is killed, and started again on another number of ranks",
        points=_any_point("optimizer_step"),
        options=("to",),
        signal=SIGKILL,
        is_for_check_alone=True,
    ),
    Kind("kill_all", "every rank of every cell gets SIGKILL", victim="all ranks", signal=SIGKILL),
    Kind("kill_supervisor", "the supervisor gets SIGKILL", victim="supervisor", signal=SIGKILL),
    Kind("node_loss", "the rank's node is lost, with all that runs on it", victim="node"),
    Kind(
        "partition",
        "the rank's node lives on, but is cut off from the others, for some seconds or for good",
        victim="node",
        evidence="report",
        points=_any_point("step_start"),
        options=("seconds",),
        is_for_check_alone=True,
    ),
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
CHECKED_KINDS = tuple(kind.name for kind in _TABLE if kind.strikes_unmodified_jobs)
DEFAULT_KINDS = tuple(kind.name for kind in _TABLE if kind.is_default)
NODE_KINDS = tuple(kind.name for kind in _TABLE if kind.victim == "node")
OFFERED_KINDS = (*DEFAULT_KINDS, "nan", "damage", "late_file", "power_loss")
ALL_KINDS = "all"
"""The name for those. To a job, the others that `check` can make are just a kill or a hang."""
