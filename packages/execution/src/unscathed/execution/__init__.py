"""Running a job: starting it, storing its record, restarting it, and leaving nothing behind."""

from unscathed.execution.reference import get_common_train_args, get_ft_args, prepare
from unscathed.execution.training import run_training

__all__ = ["get_common_train_args", "get_ft_args", "prepare", "run_training"]
