"""The kinds of fault, the points of a step, and which suit each other."""

KINDS = {
    "kill": "the rank gets SIGKILL",
    "exit": "the rank exits at once with code 1, with no clean-up",
    "segfault": "the rank reads address zero",
    "exception": "a RuntimeError is raised in the rank",
    "preempt": "the rank gets SIGTERM",
    "stop": "the rank gets SIGSTOP; with wake=true it goes on after its eviction",
    "hang": "the rank's main thread waits for good, and its other threads run on",
    "deadlock": "the rank waits for a lock that it holds, and keeps the GIL",
    "collective_error": "a collective between cells fails on this rank alone",
    "slow": "one stage of the rank's steps takes longer, from this step on",
    "bitflip": "one bit of one live weight is flipped",
    "nan": "one live weight becomes NaN",
    "torn_write": "the process that writes a checkpoint dies part-way through a file",
    "disk_full": "the writes of one checkpoint fail part-way through a file",
    "kill_all": "every rank of every cell gets SIGKILL",
    "kill_supervisor": "the supervisor gets SIGKILL",
    "node_loss": "the rank's Ray node is lost, with all that runs on it",
    "stop_cell": "the cell is stopped at the end of the step",
    "start_cell": "the cell is started at the end of the step, and the job waits for its heal",
}
# The job carries these out itself, on a whole cell.
ACTIONS = ("stop_cell", "start_cell")
# These end or halt one process.
LETHAL = ("kill", "exit", "segfault", "exception", "preempt", "stop", "hang", "deadlock")
OF_THE_JOB = ("kill_all", "kill_supervisor")
OF_THE_DISK = ("torn_write", "disk_full")
SURVIVABLE = (*LETHAL, "collective_error", "slow", *OF_THE_DISK, *OF_THE_JOB)
# No job comes through these with equal bits. They test the checks.
CORRUPTING = ("bitflip", "nan")
# A signal is all that these take, so they can also come from outside.
SIGNALLED = ("kill", "segfault", "preempt", "stop", *OF_THE_JOB)

POINTS = {
    "step_start": "before anything else in an attempt",
    "forward": "before a forward pass",
    "backward": "at the start of a backward pass",
    "before_allreduce": "after the last backward pass, before gradients leave the cell",
    "in_allreduce": "while gradients are being summed across cells",
    "before_commit": "with the summed gradients in hand, before the vote",
    "after_commit": "once the step has committed",
    "optimizer_step": "between the update of the weights and that of the learning rate",
    "step_end": "after the whole update",
    "connect": "while cells connect, at the first step and after each change of members",
    "heal_send": "on the donor, part-way through a heal",
    "heal_receive": "on the joining cell, part-way through its heal",
    "save": "while a checkpoint is being saved at the end of the step",
    "generate": "while a rollout engine generates",
    "weight_sync": "half-way through the publishing of weights, on an engine or on the sender",
}
BEFORE_COMMIT = (
    *("step_start", "forward", "backward"),
    *("before_allreduce", "in_allreduce", "before_commit"),
)
AFTER_COMMIT = ("after_commit", "optimizer_step", "step_end")
HEAL_POINTS = ("heal_send", "heal_receive")
ENGINE_POINTS = ("generate", "weight_sync")
# In a job that does not time it, a stage runs from its point to the next one.
STAGES = {
    "data": "step_start",
    "forward": "forward",
    "backward": "backward",
    "optimizer": "after_commit",
}

_ONLY_AT = {
    "collective_error": ("in_allreduce", "connect", *HEAL_POINTS),
    **dict.fromkeys(OF_THE_DISK, ("save",)),
    **dict.fromkeys(ACTIONS, ("step_end",)),
}


def points_of(kind: str, *, on_engine: bool = False) -> tuple[str, ...]:
    """Where it can strike, with the default first."""
    if on_engine:
        return ENGINE_POINTS if kind in (*LETHAL, "slow") else ()
    others = (point for point in POINTS if point not in ("before_allreduce", "generate"))
    return _ONLY_AT.get(kind, ("before_allreduce", *others))
