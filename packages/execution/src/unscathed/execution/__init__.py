"""Running a job: starting it, storing its record, restarting it, and leaving nothing behind."""

from typing import TYPE_CHECKING

from unscathed.core.lazy import load_on_use

__all__ = ["get_common_train_args", "get_ft_args", "prepare", "run_training"]

if TYPE_CHECKING:
    from unscathed.execution.reference import get_common_train_args, get_ft_args, prepare
    from unscathed.execution.training import run_training
else:
    __getattr__, __dir__ = load_on_use(
        globals(),
        {
            "reference": ["get_common_train_args", "get_ft_args", "prepare"],
            "training": ["run_training"],
        },
    )
