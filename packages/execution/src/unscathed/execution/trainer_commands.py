"""Commands for the reference trainer, which is reached in no other way."""

import importlib.util
import json
import subprocess
from pathlib import Path
from typing import Any

from unscathed.core.errors import UsageError
from unscathed.execution.process import module_command
from unscathed.modes import FTTestMode

_TRAINER = "unscathed.trainer"
_WRONG_USAGE = 2


def get_common_train_args(
    mode: FTTestMode,
    *,
    steps: int,
    exit_after: int | None = None,
    save: Path | None = None,
    save_every: int | None = None,
    load: Path | None = None,
    seed: int = 0,
    model: str | None = None,
    data: Path | None = None,
    rollouts: Path | None = None,
    device: str = "auto",
    precision: str = "fp32",
    reduction: str = "exact",
) -> list[str]:
    """The whole command for ordinary data parallelism. `steps` counts across resumes."""
    flags = _flags(mode=mode.name, steps=steps, exit_after=exit_after, seed=seed, model=model)
    flags += _flags(save=save, save_every=save_every, load=load, data=data, rollouts=rollouts)
    flags += _flags(device=device, precision=precision, reduction=reduction)
    return [*module_command(_TRAINER), "train", *flags]


def get_ft_args(
    mode: FTTestMode, *, wait_for_heals: bool = False, spare_cells: int = 0
) -> list[str]:
    """What to add for independent cells.

    A lost cell restarts in the background. With `wait_for_heals` the job instead commits one step
    without it and then waits for it, so that the run does not depend on a race. The job
    begins without its last `spare_cells` cells.
    """
    flags = _flags(cells=mode.cells, spare_cells=spare_cells or None)
    return [*flags, *(["--wait-for-heals"] if wait_for_heals else [])]


def prepare(
    mode: FTTestMode, *, model: str | None = None, data: Path | None = None, device: str = "auto"
) -> str:
    """Make sure that the trainer can run this here, and return the device: cpu or cuda.

    A pretrained model is downloaded and converted, if that has not been done.
    """
    return str(describe_job(mode, model=model, data=data, device=device)["device"])


def describe_job(mode: FTTestMode, *, is_remote: bool = False, **options: object) -> Any:
    """All that the trainer's `prepare` says, such as `device` and `data_digest`."""
    return _ask_trainer("prepare", *_flags(mode=mode.name, **options), *["--remote"] * is_remote)


def trainer_is_installed() -> bool:
    return importlib.util.find_spec(_TRAINER) is not None


def describe_trainer() -> Any:
    return _ask_trainer("describe")


def _flags(**values: object) -> list[str]:
    # One argument each, so that a value which starts with a dash stays a value.
    return [f"--{k.replace('_', '-')}={v}" for k, v in values.items() if v is not None]


def _ask_trainer(*arguments: str) -> Any:
    if not trainer_is_installed():
        raise UsageError(
            "The reference trainer is not installed. In a checkout, run: pip install '.[trainer]'"
        )
    command = [*module_command(_TRAINER), *arguments]
    answer = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if answer.returncode == _WRONG_USAGE:
        raise UsageError(answer.stderr.strip())
    if answer.returncode != 0:
        raise RuntimeError(f"The trainer's '{arguments[0]}' failed:\n{answer.stderr}")
    return json.loads(answer.stdout.splitlines()[-1])
