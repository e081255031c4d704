"""Faults as data. The probe loads this package, so it needs only the standard library."""

from unscathed.faults.fault import KINDS, POINTS, Fault

__all__ = ["KINDS", "POINTS", "Fault"]
