"""The points of a training step at which a fault can strike."""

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


INFERRED_POINTS = (
    "step_start",
    "before_allreduce",
    "backward",
    "before_commit",
    "optimizer_step",
    "save",
)
"""Those that the probe finds by itself, in a job that does not name its points."""

FILE_OPS = {
    "write": "writing",
    "append": "appending to",
    "rename": "the rename to",
    "remove": "removing",
    "link": "linking",
    "mkdir": "creating",
    "part": "uploading a part of",
    "read": "reading",
}
"""What a job does to a file or an object, at which a fault can strike, and the words for each."""
