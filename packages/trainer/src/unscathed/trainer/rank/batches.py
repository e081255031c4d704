"""The order of the data: each epoch shuffles the samples with one long-lived generator."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch

from unscathed.trainer.config import derive_seed


@dataclass(frozen=True)
class Epoch:
    number: int
    size: int
    # The generator's state before this epoch's shuffle. It is state that a resume must restore.
    shuffler: torch.Tensor

    @cached_property
    def _shuffled(self) -> tuple[torch.Tensor, torch.Tensor]:
        generator = torch.Generator()
        generator.set_state(self.shuffler)
        return torch.randperm(self.size, generator=generator), generator.get_state()

    def sample_at(self, cursor: int) -> int:
        return int(self._shuffled[0][cursor])

    def following(self) -> "Epoch":
        return Epoch(self.number + 1, self.size, self._shuffled[1])


class Batches:
    """The position in the data. Only `advance` moves it, so an aborted step consumes none."""

    def __init__(self, samples: int, per_step: int, seed: int) -> None:
        shuffler = torch.Generator().manual_seed(derive_seed(seed, "shuffle"))
        self._per_step = per_step
        self.epoch = Epoch(0, samples, shuffler.get_state())
        self.cursor = 0

    def upcoming(self) -> list[tuple[str, int]]:
        """The next global batch: each sample's id, and its index in the data."""
        return [(f"epoch{epoch}/{index}", index) for epoch, index in self._read()[0]]

    def advance(self) -> None:
        _, self.epoch, self.cursor = self._read()

    def seek(self, epoch: int, cursor: int, shuffler: torch.Tensor) -> None:
        self.epoch = replace(self.epoch, number=epoch, shuffler=shuffler.clone())
        self.cursor = cursor

    def _read(self) -> tuple[list[tuple[int, int]], Epoch, int]:
        epoch, cursor, samples = self.epoch, self.cursor, []
        for _ in range(self._per_step):
            samples.append((epoch.number, epoch.sample_at(cursor)))
            cursor += 1
            if cursor == epoch.size:
                epoch, cursor = epoch.following(), 0
        return samples, epoch, cursor
