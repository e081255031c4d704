"""Checkpoints on disk: `step_N/` holds one shard per rank of a cell, and appears all at once."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unscathed.core.errors import UnreadableError, UsageError

_FORMAT = 1
_INDEX = "checkpoint.json"


@dataclass(frozen=True)
class Checkpoint:
    """One safetensors file for each rank of a cell. `step` is the next one to train."""

    step: int
    shards: Sequence[bytes]


@dataclass(frozen=True)
class CheckpointFolder:
    path: Path
    # What a run must share with the one that saved: cell layout, model, precision and text.
    identity: dict[str, str]

    def newest_step(self) -> int | None:
        names = os.listdir(self.path) if self.path.is_dir() else []
        found = (re.fullmatch(r"step_(0|[1-9][0-9]*)", name) for name in names)
        return max((int(match[1]) for match in found if match), default=None)

    def load_newest(self) -> Checkpoint | None:
        step = self.newest_step()
        if step is None:
            return None
        folder = self.path / f"step_{step}"
        try:
            index = json.loads((folder / _INDEX).read_bytes())
            self._require_compatible(folder, index["format"], index["identity"])
            shards = [(folder / _shard_name(r)).read_bytes() for r in range(len(index["sha256"]))]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise UnreadableError(f"Checkpoint {folder} is damaged: {error}.") from None
        for rank, shard in enumerate(shards):
            if hashlib.sha256(shard).hexdigest() != index["sha256"][rank]:
                raise UnreadableError(f"{folder / _shard_name(rank)} changed after it was saved.")
        return Checkpoint(step, shards)

    def save(self, checkpoint: Checkpoint) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.path, prefix=".saving-") as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            self.write(checkpoint, draft)
            draft.rename(self.path / f"step_{checkpoint.step}")
        _sync(self.path)

    def write(self, checkpoint: Checkpoint, folder: Path) -> None:
        sums = [hashlib.sha256(shard).hexdigest() for shard in checkpoint.shards]
        index = {"format": _FORMAT, "identity": self.identity, "sha256": sums}
        for rank, shard in enumerate(checkpoint.shards):
            _write(folder / _shard_name(rank), shard)
        _write(folder / _INDEX, json.dumps(index, indent=2).encode())
        _sync(folder)

    def _require_compatible(self, folder: Path, version: object, saved: dict[str, str]) -> None:
        if version != _FORMAT:
            raise UnreadableError(f"{folder} has format {version!r}; this release reads {_FORMAT}.")
        for key, value in self.identity.items():
            if saved[key] != value:
                raise UnreadableError(
                    f"Checkpoint {folder} was saved with {key} {saved[key]}; this run has {value}."
                )


@dataclass(frozen=True)
class Checkpoints:
    """Where a run starts from, and where it saves."""

    source: CheckpointFolder | None
    destination: CheckpointFolder | None

    def first_step(self) -> int:
        if self.source is None:
            return 0
        step = self.source.newest_step()
        if step is None:
            raise UsageError(f"--load {self.source.path} holds no checkpoint.")
        return step

    def require_unused_destination(self) -> None:
        folder = self.destination
        if folder and folder != self.source and folder.newest_step() is not None:
            raise UsageError(
                f"--save {folder.path} already holds checkpoints. "
                "Resume from them with --load, or choose another folder."
            )

    def newest(self) -> Checkpoint | None:
        saved = self.destination and self.destination.load_newest()
        return saved or (self.source.load_newest() if self.source else None)

    def save(self, checkpoint: Checkpoint) -> None:
        assert self.destination is not None
        self.destination.save(checkpoint)


def _shard_name(rank: int) -> str:
    return f"rank{rank}.safetensors"


def _write(path: Path, data: bytes) -> None:
    path.write_bytes(data)
    _sync(path)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
