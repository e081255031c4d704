"""Bugs in how an engine takes its weights."""

from collections.abc import Callable
from unittest.mock import patch

import safetensors.torch

from unscathed.trainer.rollout.engine import Engine


def _engine_skips(is_skipped: Callable[[int, int], bool]) -> None:
    """It is given the number of the sync in this engine's life, and that of the piece."""
    load, versions = Engine.load, set()

    def load_some(engine: Engine, version: int, data: bytes, piece: int, is_last: bool) -> None:
        versions.add(version)
        skipped = is_skipped(len(versions) - 1, piece)
        load(engine, version, safetensors.torch.save({}) if skipped else data, piece, is_last)

    patch.object(Engine, "load", load_some).start()


def engine_keeps_old_weights() -> None:
    _engine_skips(lambda sync, piece: sync > 0)


def engine_sync_cut_short() -> None:
    _engine_skips(lambda sync, piece: sync > 0 and piece > 0)
