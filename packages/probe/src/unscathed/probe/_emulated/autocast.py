"""Autocast on a GPU, as autocast on the CPU, which is where the kernels run."""

from typing import Any

import torch

from unscathed.probe._emulated.patching import Function, wrap


def install() -> None:
    wrap(torch, "set_autocast_enabled", _on_the_cpu_too)
    wrap(torch, "set_autocast_dtype", _on_the_cpu_too)


def _on_the_cpu_too(set_for: Function, *arguments: Any) -> None:
    set_for(*arguments)
    # The older form of the call names no device, and means CUDA.
    if len(arguments) == 1 or arguments[0] == "cuda":
        set_for("cpu", arguments[-1])
