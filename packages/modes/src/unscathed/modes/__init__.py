"""Modes: parallel layouts, named like `dp2_cp2_pp2`."""

from unscathed.modes.layout import FTTestMode
from unscathed.modes.names import PRESETS, resolve_mode

__all__ = ["PRESETS", "FTTestMode", "resolve_mode"]
