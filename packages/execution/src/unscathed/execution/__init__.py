"""Running a job: starting it, storing its record, restarting it, and leaving nothing behind."""

from typing import TYPE_CHECKING

from unscathed.core.lazy import load_on_use

__all__ = ["get_common_train_args", "get_ft_args", "prepare", "run_training"]

if TYPE_CHECKING:
    from unscathed.execution.jobs.declared import run_training
    from unscathed.execution.trainer_commands import get_common_train_args, get_ft_args, prepare
else:
    __getattr__, __dir__ = load_on_use(
        globals(),
        {
            "trainer_commands": ["get_common_train_args", "get_ft_args", "prepare"],
            "jobs.declared": ["run_training"],
        },
    )
