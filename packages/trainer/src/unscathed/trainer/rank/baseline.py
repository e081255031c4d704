"""The baseline's loop: ordinary data parallelism in one world, with no recovery code."""

import torch
import torch.distributed as dist

from unscathed import probe
from unscathed.core import wire
from unscathed.trainer.config import share_of
from unscathed.trainer.rank import snapshot
from unscathed.trainer.rank.publishing import piece_of_weights
from unscathed.trainer.rank.replica import Replica


def train_in_one_world(replica: Replica, launcher: wire.Channel, cell: int, rank: int) -> None:
    config = replica.config
    start, checkpoint = launcher.ask({"op": "ready"})
    if checkpoint:
        snapshot.restore(replica, checkpoint)
    for step in range(start["step"], config.end_step):
        probe.begin_step(step)
        replica.record_state()
        rollouts = None
        if config.mode.rollout:
            with replica.profiler.stage("waiting"):
                rollouts = _await_rollouts(replica, launcher, step, rank)
        replica.accept(replica.compute(step, share_of(cell, config.mode.cells), rollouts))
        probe.commit()
        replica.update()
        if cell == 0 and config.saves_before(step + 1):
            launcher.send({"op": "shard", "step": step + 1}, snapshot.take(replica))
    probe.begin_step(config.end_step)
    replica.record_state()
    probe.finish(config.end_step)
    # Given no GPU, NCCL would choose one by the rank, and on several machines choose one twice.
    dist.barrier(device_ids=[torch.cuda.current_device()] if dist.get_backend() == "nccl" else None)
    launcher.send({"op": "done"})


def _await_rollouts(replica: Replica, launcher: wire.Channel, step: int, rank: int) -> object:
    order, _ = launcher.ask({"op": "rollouts", "step": step})
    while "piece" in order:
        order, _ = launcher.ask({"op": "piece"}, piece_of_weights(replica, rank, order["piece"]))
    return order["rollouts"]
