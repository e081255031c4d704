"""Judging a stored run. Nothing here imports torch or reads anything but the record."""

from unscathed.comparison.verdict import verify

__all__ = ["verify"]
