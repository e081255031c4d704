"""What decides whether a step can be compared across sizes: its samples, precision and noise."""

import os
from typing import Any

import torch

from unscathed.core.probe_variables import EMULATION_VARIABLE
from unscathed.probe._attached.readings import local
from unscathed.probe._attached.resizing import steadying
from unscathed.probe._attached.resizing.summing import can_be_summed, row_digests

_MOST_ROWS = 16_384
_HALF = (torch.float16, torch.bfloat16)


class StepFacts:
    def __init__(self) -> None:
        self._rows: list[str] = []
        self._generators: list[bytes] = []
        self._is_half = self._depends_on_split = False

    def forward_starts(self, module: torch.nn.Module, first_input: Any) -> None:
        self._generators = _generator_states()
        self._is_half |= _computes_in_half(module)
        self._depends_on_split |= any(map(_uses_batch_statistics, module.modules()))
        batch = None if first_input is None else local(first_input)
        if batch is not None and batch.dim() and can_be_summed(batch):
            self._rows += row_digests(batch[: _MOST_ROWS + 1])

    def forward_ends(self) -> None:
        # Each rank draws its own dropout, so a sample's mask depends on which rank has it.
        self._depends_on_split |= bool(self._generators) and self._generators != _generator_states()
        self._generators = []

    def see_output(self, output: object) -> None:
        self._is_half |= isinstance(output, torch.Tensor) and output.dtype in _HALF

    def as_fields(self) -> dict[str, object]:
        return {
            "rows": self._rows if len(self._rows) <= _MOST_ROWS else [],
            "is_half": self._is_half,
            "depends_on_split": self._depends_on_split,
        }


def _generator_states() -> list[bytes]:
    states = [torch.get_rng_state()]
    states += [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [bytes(state.tolist()) for state in states]


def _computes_in_half(module: torch.nn.Module) -> bool:
    parameters = list(module.parameters())
    # TF32 has the precision of fp16, and a GPU's convolutions use it unless they are told not to.
    may_use_tf32 = any(p.is_cuda for p in parameters) and not os.getenv(EMULATION_VARIABLE)
    is_autocast = any(map(torch.is_autocast_enabled, ("cpu", "cuda")))
    return may_use_tf32 or is_autocast or any(p.dtype in _HALF for p in parameters)


def _uses_batch_statistics(module: torch.nn.Module) -> bool:
    is_batch_norm = isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
    is_local = is_batch_norm and not isinstance(module, torch.nn.SyncBatchNorm)
    return is_local and module.training and not steadying.is_installed()
