"""Making faults happen."""

from unscathed.faults.injectors.process import STRIKES, forbid_core_file, limit_files

__all__ = ["STRIKES", "forbid_core_file", "limit_files"]
