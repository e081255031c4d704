"""What a command line asks to train: the mode, the model and the data."""

import argparse
import dataclasses
import hashlib
import math
from dataclasses import dataclass, field

from unscathed.core.errors import UsageError
from unscathed.execution.backends import Hardware
from unscathed.modes import FTTestMode
from unscathed.modes.machine import Machine
from unscathed.modes.models import ModelShape, model_shape, require_splittable
from unscathed.modes.names import splittable_mode
from unscathed.trainer.corpus import load_corpus
from unscathed.trainer.devices import gpus_for, require_libraries
from unscathed.trainer.rollout.pretrained import (
    DEFAULT_MODEL,
    Pretrained,
    PretrainedTokenizer,
    load_pretrained,
)
from unscathed.trainer.rollout.task import ByteTokenizer, Task

_LAYERS_ON_CPU = 2
# A rank's weights, gradients, moments and exact sum, and their copies in a heal.
_BYTES_PER_PARAMETER = 60


@dataclass(frozen=True)
class Job:
    mode: FTTestMode
    gpus: int
    machines: int
    shape: ModelShape
    # What each rank is sent: the text, or the task's settings.
    data: bytes
    data_digest: str
    task: Task | None = None
    pretrained: Pretrained | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def model_identity(self) -> str:
        return self.pretrained.digest if self.pretrained else "tiny"


def load_job(args: argparse.Namespace) -> Job:
    hardware = Hardware.given()
    is_remote = hardware is not None or getattr(args, "remote", False)
    mode = splittable_mode(args.mode, args.model or "tiny")
    if not is_remote:
        Machine.this().require_room(mode)
    require_libraries(rollouts=mode.engines > 0)
    hardware = hardware or Hardware(1, gpus_for("auto" if is_remote else args.device))
    gpus = hardware.gpus
    if not mode.rollout:
        corpus = load_corpus(args.data, shape := model_shape(args.model or "tiny"))
        return Job(mode, gpus, hardware.machines, shape, corpus, _digest(corpus))
    pretrained, shape, notes = None, model_shape("tiny"), []
    if mode.rollout == "dense":
        if (name := args.model or DEFAULT_MODEL).lower() == "tiny":
            raise UsageError(f"Mode '{mode.name}' needs a pretrained model. Drop _dense for tiny.")
        pretrained = load_pretrained(name, None if gpus else max(_LAYERS_ON_CPU, mode.pp))
        shape = pretrained.shape
        if shape.layers < pretrained.all_layers:
            kept = f"the first {shape.layers} of the {pretrained.all_layers} layers"
            notes.append(f"On the CPU, only {kept} of {name} are kept.")
    task = Task(args.data, PretrainedTokenizer(pretrained) if pretrained else ByteTokenizer())
    if pretrained and task.longest > shape.sequence:
        raise UsageError(f"A prompt and its answer pass the model's {shape.sequence} positions.")
    unit = 2 * mode.cp * mode.tp
    shape = dataclasses.replace(shape, sequence=math.ceil((task.longest - 1) / unit) * unit)
    require_splittable(mode, shape)
    if pretrained and not (gpus or is_remote):
        copies = mode.dp * mode.cp
        Machine.this().require_room(mode, _BYTES_PER_PARAMETER * _parameters(shape) * copies)
    data = task.settings(), _digest(task.content())
    return Job(mode, gpus, hardware.machines, shape, *data, task, pretrained, notes)


def _parameters(shape: ModelShape) -> int:
    attention = 2 * (shape.heads + shape.key_heads) * shape.head_width
    embeddings = shape.vocabulary * (1 if shape.ties_embeddings else 2)
    return shape.hidden * (embeddings + shape.layers * (attention + 3 * shape.feed_forward))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
