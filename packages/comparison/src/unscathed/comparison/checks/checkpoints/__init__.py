"""`checkpoints`: a restart goes on from the newest checkpoint whose save had finished."""

from unscathed.comparison.checks.checkpoints.declared import checkpoints
from unscathed.comparison.checks.checkpoints.lost_work import no_work_lost
from unscathed.comparison.checks.checkpoints.unseen_saves import saves_can_be_struck
from unscathed.comparison.checks.protocol import Check
from unscathed.core.record.plan import RunPlan


def _why_skipped(plan: RunPlan) -> str | None:
    applies = any(phase.save or phase.resume or phase.faults for phase in plan.phases)
    return None if applies else "nothing saves, resumes or is struck"


CHECK = Check(
    "checkpoints",
    60,
    checkpoints,
    no_work_lost,
    saves_can_be_struck,
    why_skipped=_why_skipped,
    argues_from_absence=True,
)
