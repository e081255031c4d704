"""Bugs in what a rank takes from a donor or a checkpoint."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import safetensors.torch
import torch

from unscathed.trainer.config import derive_seed
from unscathed.trainer.rank import member, snapshot
from unscathed.trainer.rank import replica as replica_module
from unscathed.trainer.rank.replica import Replica

_HEAL, _RESUME = "adopt_donors_state", "adopt_checkpoint"


def _restore_without(way: str, is_left_out: Callable[[str], bool]) -> None:
    def restore(replica: Replica, data: bytes) -> None:
        own = {name: t for name, t in snapshot.collect(replica).items() if is_left_out(name)}
        snapshot.restore(replica, snapshot.encode({**safetensors.torch.load(data), **own}))

    patch.object(member, way, restore).start()


def _after_resume(mistake: Callable[[Replica], object]) -> None:
    def restore(replica: Replica, data: bytes) -> None:
        snapshot.restore(replica, data)
        mistake(replica)

    patch.object(member, _RESUME, restore).start()


def heal_without_optimizer() -> None:
    _restore_without(_HEAL, lambda name: name.startswith("optimizer/"))


def heal_without_router_bias() -> None:
    _restore_without(_HEAL, lambda name: name.startswith("buffers/"))


def heal_transfers_nothing() -> None:
    _restore_without(_HEAL, lambda name: True)


def resume_without_variance() -> None:
    _restore_without(_RESUME, lambda name: name.endswith("/exp_avg_sq"))


def resume_with_stale_lr() -> None:
    def load(replica: Replica, data: bytes) -> None:
        groups = replica.optimizer.param_groups
        rates = [group["lr"] for group in groups]
        snapshot.restore(replica, data)
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate

    patch.object(member, _RESUME, load).start()


def heal_resets_adam_step() -> None:
    _restore_without(_HEAL, lambda name: name.endswith(("/step", "/group_steps")))


def resume_shares_adam_step() -> None:
    def share(replica: Replica) -> None:
        for part in replica.optimizer.chained_optimizers:
            first, *others = part.optimizer.state.values()
            for state in others:
                state["step"] = first["step"]

    # safetensors refuses tensors that share memory, as torch.save does not.
    encode = snapshot.encode
    patch.object(
        snapshot, "encode", lambda tensors: encode({k: t.clone() for k, t in tensors.items()})
    ).start()
    _after_resume(share)


def heal_without_shuffler() -> None:
    _restore_without(_HEAL, lambda name: name == "data/shuffler")


def resume_draws_once_more() -> None:
    def draw(replica: Replica) -> None:
        batches, generator = replica.batches, torch.Generator()
        generator.set_state(batches.epoch.shuffler)
        torch.rand(1, generator=generator)
        batches.seek(batches.epoch.number, batches.cursor, generator.get_state())

    _after_resume(draw)


def resume_with_rank_0s_stream() -> None:
    def seed_of_rank_0(seed: int, step: int, index: int, stage: int, context: int) -> int:
        return derive_seed(seed, step, index, 0, 0)

    _after_resume(lambda _: patch.object(replica_module, "derive_seed", seed_of_rank_0).start())


def heal_without_data_position() -> None:
    _restore_without(_HEAL, lambda name: name.startswith("data/"))


def resume_one_batch_ahead() -> None:
    _after_resume(lambda replica: replica.batches.advance())


def second_resume_rereads() -> None:
    collect = snapshot.collect

    def count_from_here(replica: Replica) -> None:
        size = replica.batches.epoch.size
        skipped = replica.batches.epoch.number * size + replica.batches.cursor

        def collect_since_resume(replica: Replica) -> dict[str, Any]:
            read = replica.batches.epoch.number * size + replica.batches.cursor - skipped
            return {**collect(replica), "data/position": torch.tensor(divmod(read, size))}

        patch.object(snapshot, "collect", collect_since_resume).start()

    _after_resume(count_from_here)
