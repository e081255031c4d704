"""One function per seeded bug, named after it."""

from collections.abc import Callable
from unittest.mock import patch

from unscathed.trainer.rank import member, snapshot
from unscathed.trainer.rank.replica import Replica


def _heal_without(prefix: str) -> None:
    def receive(replica: Replica, data: bytes) -> None:
        own = snapshot.collect(replica)
        left_out = {name: tensor for name, tensor in own.items() if name.startswith(prefix)}
        snapshot.restore(replica, snapshot.encode({**snapshot.decode(data), **left_out}))

    patch.object(member, "adopt_donors_state", receive).start()


def heal_without_optimizer() -> None:
    _heal_without("optimizer/")


def heal_without_data_position() -> None:
    _heal_without("data/")


def resume_with_stale_lr() -> None:
    def load(replica: Replica, data: bytes) -> None:
        groups = replica.optimizer.param_groups
        rates = [group["lr"] for group in groups]
        snapshot.restore(replica, data)
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate

    patch.object(member, "adopt_checkpoint", load).start()


def _engine_skips(is_skipped: Callable[[int, int], bool]) -> None:
    """It is given the number of the sync in this engine's life, and that of the piece."""
    from unscathed.trainer.rollout.engine import Engine

    load, versions = Engine.load, set()

    def load_some(engine: Engine, version: int, data: bytes, piece: int, is_last: bool) -> None:
        versions.add(version)
        skipped = is_skipped(len(versions) - 1, piece)
        load(engine, version, snapshot.encode({}) if skipped else data, piece, is_last)

    patch.object(Engine, "load", load_some).start()


def engine_keeps_old_weights() -> None:
    _engine_skips(lambda sync, piece: sync > 0)


def engine_sync_cut_short() -> None:
    _engine_skips(lambda sync, piece: sync > 0 and piece > 0)
