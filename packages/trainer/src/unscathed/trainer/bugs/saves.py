"""Bugs in how the supervisor writes and finds checkpoints. They touch only its own files."""

import contextlib
import shutil
from pathlib import Path
from unittest.mock import patch

from unscathed.trainer.checkpoints import Checkpoint, CheckpointFolder, Checkpoints


def pointer_before_data() -> None:
    save = CheckpointFolder.save

    def point_and_save(self: CheckpointFolder, checkpoint: Checkpoint) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / "latest").write_text(str(checkpoint.step))
        save(self, checkpoint)

    def follow_pointer(self: CheckpointFolder) -> int | None:
        pointer = self.path / "latest"
        return int(pointer.read_text()) if pointer.exists() else None

    patch.multiple(CheckpointFolder, save=point_and_save, newest_step=follow_pointer).start()


def newest_folder_trusted() -> None:
    def save_in_place(self: CheckpointFolder, checkpoint: Checkpoint) -> None:
        (folder := self.path / f"step_{checkpoint.step}").mkdir(parents=True, exist_ok=True)
        self.write(checkpoint, folder)

    patch.object(CheckpointFolder, "save", save_in_place).start()


def retention_before_save() -> None:
    save, own = CheckpointFolder.save, list[Path]()

    def retire_and_save(self: CheckpointFolder, checkpoint: Checkpoint) -> None:
        while own:
            shutil.rmtree(own.pop())
        save(self, checkpoint)
        own.append(self.path / f"step_{checkpoint.step}")

    patch.object(CheckpointFolder, "save", retire_and_save).start()


def restart_from_zero() -> None:
    save, saved = Checkpoints.save, list[Checkpoint]()

    def save_and_remember(self: Checkpoints, checkpoint: Checkpoint) -> None:
        assert self.destination is not None
        if checkpoint.step > (self.destination.newest_step() or 0):
            save(self, checkpoint)
        saved[:] = [checkpoint]

    def newest_remembered(self: Checkpoints) -> Checkpoint | None:
        return saved[0] if saved else self.source.load_newest() if self.source else None

    patch.multiple(Checkpoints, save=save_and_remember, newest=newest_remembered).start()


def full_disk_marked_saved() -> None:
    save = Checkpoints.save

    def save_quietly(self: Checkpoints, checkpoint: Checkpoint) -> None:
        with contextlib.suppress(OSError):
            save(self, checkpoint)

    patch.object(Checkpoints, "save", save_quietly).start()
