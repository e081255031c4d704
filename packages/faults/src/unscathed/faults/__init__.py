"""Faults as data. The probe loads this package, so it needs only the standard library."""

from unscathed.core.faults.fault import Fault
from unscathed.core.faults.kinds import KINDS, POINTS

__all__ = ["KINDS", "POINTS", "Fault"]
