"""One function per seeded bug, named after it."""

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
