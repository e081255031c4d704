"""What to train, as the supervising process hands it to every rank."""

import hashlib
from dataclasses import dataclass
from typing import Any

from unscathed.core.errors import UnscathedError
from unscathed.modes import FTTestMode
from unscathed.modes.models import ModelShape
from unscathed.modes.names import parse_mode

MICRO_BATCH_SIZE = 2
# Six, so that four cells split a step unevenly and every preset accumulates.
MICRO_BATCHES = 6
# With rollouts, a micro-batch is this many samples for one prompt.
GROUP_SIZE = 8


class TrainingError(UnscathedError):
    """Training cannot go on."""


@dataclass(frozen=True)
class TrainConfig:
    mode_name: str
    # The fields of a ModelShape, and the folder of converted weights if there are any.
    shape: dict[str, Any]
    pretrained: str | None
    seed: int
    precision: str
    reduction: str
    dropout: float
    # On each machine.
    gpus: int
    machines: int
    total_steps: int
    end_step: int
    saves: bool
    save_every: int | None
    bug: str | None

    @property
    def mode(self) -> FTTestMode:
        return parse_mode(self.mode_name)

    @property
    def model(self) -> ModelShape:
        return ModelShape(**self.shape)

    @property
    def micro_batch_size(self) -> int:
        return GROUP_SIZE if self.mode.rollout else MICRO_BATCH_SIZE

    def saves_before(self, step: int) -> bool:
        periodic = self.save_every is not None and step % self.save_every == 0
        return self.saves and (periodic or step == self.end_step)


def share_of(position: int, members: int) -> range:
    """The micro-batches that one of `members` cells takes. It may be none."""
    return range(position, MICRO_BATCHES, members)


def derive_seed(*labels: object) -> int:
    """A seed of 31 bits, leaving room for the offsets that Megatron adds to it."""
    return int.from_bytes(hashlib.sha256(repr(labels).encode()).digest()[:4], "little") >> 1
