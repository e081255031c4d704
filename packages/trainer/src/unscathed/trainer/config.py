"""What to train, as the supervising process hands it to every rank."""

from dataclasses import dataclass

from unscathed.core.errors import UnscathedError
from unscathed.modes import FTTestMode
from unscathed.modes.models import ModelShape, model_shape
from unscathed.modes.names import parse_mode

MICRO_BATCH_SIZE = 2
# Six, so that four cells split a step unevenly and every preset accumulates.
MICRO_BATCHES = 6
GLOBAL_BATCH_SIZE = MICRO_BATCH_SIZE * MICRO_BATCHES


class TrainingError(UnscathedError):
    """Training cannot go on."""


@dataclass(frozen=True)
class TrainConfig:
    mode_name: str
    model_name: str
    seed: int
    precision: str
    reduction: str
    dropout: float
    gpus: int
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
        return model_shape(self.model_name)

    def saves_before(self, step: int) -> bool:
        periodic = self.save_every is not None and step % self.save_every == 0
        return self.saves and (periodic or step == self.end_step)


def share_of(position: int, members: int) -> range:
    """The micro-batches that one of `members` cells takes. It may be none."""
    return range(position, MICRO_BATCHES, members)
