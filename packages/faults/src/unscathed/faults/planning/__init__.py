"""Choosing faults: drawing them at random, ordering a search, and shrinking a failing plan."""

from unscathed.faults.planning.agenda import Agenda, Visit
from unscathed.faults.planning.drawing import FAULT_FREE_TAIL, draw_faults, draw_soak
from unscathed.faults.planning.shrinking import shrink_plan, simpler_faults

__all__ = [
    "FAULT_FREE_TAIL",
    "Agenda",
    "Visit",
    "draw_faults",
    "draw_soak",
    "shrink_plan",
    "simpler_faults",
]
