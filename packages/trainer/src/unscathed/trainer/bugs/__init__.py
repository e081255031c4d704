"""Seeded recovery bugs. Each is a patch to a process, so the trainer holds no trace of them."""

import importlib

from unscathed.trainer.bugs.catalogue import BUGS, Process

__all__ = ["BUGS", "plant"]


def plant(name: str | None, process: Process) -> None:
    """Patch this process, if the bug lives in its kind. Its function has the bug's name."""
    if name is not None and BUGS[name].process == process:
        getattr(importlib.import_module(f"{__name__}.{BUGS[name].module}"), name)()
