"""`replicas`: the cells of a job agree with each other, bit for bit under every contract."""

from unscathed.comparison.checks.protocol import Check
from unscathed.comparison.checks.replicas.declared import replicas
from unscathed.comparison.checks.replicas.healing import healed_alike, replicas_can_agree

CHECK = Check(
    "replicas",
    50,
    replicas,
    healed_alike,
    replicas_can_agree,
    contracts=("lossy",),
    why_skipped=lambda plan: "the mode has one cell" if plan.cells == 1 else None,
)
