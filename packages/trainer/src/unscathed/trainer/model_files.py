"""A pretrained model's files, for a node that does not share the supervisor's disk."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

from unscathed.core import wire
from unscathed.trainer.config import TrainConfig

_PIECE = 1 << 24


@contextlib.contextmanager
def model_file(config: TrainConfig, name: str, supervisor: str) -> Iterator[TrainConfig]:
    """Yield a config whose `pretrained` folder holds that file, fetching it if need be."""
    if not config.pretrained or (config.machines == 1 and Path(config.pretrained, name).exists()):
        yield config
        return
    with tempfile.TemporaryDirectory(prefix="unscathed-") as folder:
        with (
            contextlib.closing(wire.connect(supervisor)) as channel,
            Path(folder, name).open("wb") as file,
        ):
            channel.send({"role": "file", "name": name})
            while piece := channel.receive()[1]:
                file.write(piece)
        yield dataclasses.replace(config, pretrained=folder)


def send_model_file(config: TrainConfig, name: str, channel: wire.Channel) -> None:
    assert config.pretrained is not None
    with Path(config.pretrained, Path(name).name).open("rb") as file:
        while piece := file.read(_PIECE):
            channel.send({}, piece)
    channel.send({})
