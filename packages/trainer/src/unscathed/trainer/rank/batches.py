"""The order of the data: each epoch shuffles the text's windows with one long-lived generator."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch

from unscathed.trainer.config import GLOBAL_BATCH_SIZE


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

    def window_at(self, cursor: int) -> int:
        return int(self._shuffled[0][cursor])

    def following(self) -> "Epoch":
        return Epoch(self.number + 1, self.size, self._shuffled[1])


class Batches:
    """Reading a batch moves nothing, so a step that does not commit consumes no data."""

    def __init__(self, corpus: bytes, sequence: int, seed: int) -> None:
        tokens = torch.frombuffer(bytearray(corpus), dtype=torch.uint8)
        # Each window has one token more, for the last label.
        self._windows = tokens.unfold(0, sequence + 1, sequence)
        self.epoch = Epoch(0, len(self._windows), torch.Generator().manual_seed(seed).get_state())
        self.cursor = 0

    def upcoming(self) -> tuple[list[str], torch.Tensor]:
        """The next global batch: an id for each sample, and their tokens."""
        samples, _, _ = self._read()
        ids = [f"epoch{epoch}/{window}" for epoch, window in samples]
        return ids, self._windows[[window for _, window in samples]].long()

    def advance(self) -> None:
        _, self.epoch, self.cursor = self._read()

    def seek(self, epoch: int, cursor: int, shuffler: torch.Tensor) -> None:
        self.epoch = replace(self.epoch, number=epoch, shuffler=shuffler.clone())
        self.cursor = cursor

    def _read(self) -> tuple[list[tuple[int, int]], Epoch, int]:
        epoch, cursor, samples = self.epoch, self.cursor, []
        for _ in range(GLOBAL_BATCH_SIZE):
            samples.append((epoch.number, epoch.window_at(cursor)))
            cursor += 1
            if cursor == epoch.size:
                epoch, cursor = epoch.following(), 0
        return samples, epoch, cursor
