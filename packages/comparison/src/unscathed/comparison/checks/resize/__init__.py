"""`resize`: a job that restarts on other ranks has the whole saved state, and trains on alike."""

from unscathed.comparison.checks.protocol import Check, Finding, Findings, note, unproven
from unscathed.comparison.checks.resize.later_steps import LaterSteps
from unscathed.comparison.checks.resize.restored import Restore
from unscathed.comparison.checks.resize.sides import Sides
from unscathed.comparison.history.inferred.run import InferredRun

_NOT_IN_BITS = (
    "After a resize the ranks sum in another order, so later steps cannot be equal in bits. They "
    "are held to the baseline's samples, learning rate and number of steps, and to its gradients "
    "up to rounding. Generators, values that differ between the ranks, and the values in files "
    "are not compared there."
)


def resize(run: InferredRun) -> Findings:
    if not run.is_resized:
        yield Finding("skipped", "the job was not resized")
        return ""
    yield note(_NOT_IN_BITS)
    later = LaterSteps(run)
    for number, segment in enumerate(run.segments):
        if not segment.is_resized or not (sides := Sides(run, number)).steps:
            continue
        if sides.is_unchanged:
            yield unproven("the resize changed nothing. Put {ranks} where the job takes its size")
        restore = Restore(sides)
        yield from restore.findings()
        yield from later.findings(sides, restore)
    return "the whole state was restored bit for bit, and later steps agree up to rounding"


CHECK = Check(
    "resize", 35, inferred=resize, is_standard=False, needs_steps=False, is_always_listed=False
)
