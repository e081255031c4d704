"""Injectors, which make faults happen inside a job's processes."""

from unscathed.faults.injectors import corruption, disk, process
from unscathed.faults.injectors.protocol import INJECTORS, Injector, forbid_core_file
from unscathed.faults.injectors.slowdown import Slowdown

__all__ = ["INJECTORS", "Injector", "Slowdown", "corruption", "disk", "forbid_core_file", "process"]
