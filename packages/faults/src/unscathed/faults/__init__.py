"""Faults: making them happen, and choosing which to try.

The probe loads this package, so it needs only the standard library.
"""

from unscathed.core.faults.fault import Fault
from unscathed.core.faults.kinds import FAULT_KINDS
from unscathed.core.faults.points import POINTS

__all__ = ["KINDS", "POINTS", "Fault"]

KINDS = {name: kind.description for name, kind in FAULT_KINDS.items()}
