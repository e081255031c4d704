"""The baseline's launcher: every rank in one world, and any loss ends the job."""

import functools
from collections import defaultdict

from unscathed import probe
from unscathed.trainer.checkpoints import Checkpoint, Checkpoints
from unscathed.trainer.config import TrainConfig, TrainingError
from unscathed.trainer.ranks import Rank, Ranks
from unscathed.trainer.rollout.sources import Source


def run_one_world(
    config: TrainConfig, ranks: Ranks, checkpoints: Checkpoints, source: Source | None
) -> None:
    mode = config.mode
    start = checkpoints.newest()
    first_step = start.step if start else 0
    probe.resumed(first_step)
    running = {
        ranks.start(cell, rank, world="all", independent=False)
        for cell in range(mode.cells)
        for rank in range(mode.ranks_per_cell)
    }
    unsaved: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
    waiting: list[Rank] = []
    while running:
        received = ranks.receive()
        if received is None or received.sender not in running:
            continue
        sender, message = received.sender, received.message
        if message["op"] == "ready":
            sender.tell({"step": first_step}, start.shards[sender.rank] if start else b"")
        elif message["op"] == "shard":
            shards = unsaved[step := message["step"]]
            shards[sender.rank] = received.payload
            if len(shards) == mode.ranks_per_cell:
                with probe.saving(step):
                    checkpoints.save(Checkpoint(step, [shards[rank] for rank in sorted(shards)]))
                del unsaved[step]
        elif message["op"] == "rollouts" and source:
            waiting.append(sender)
            if len(waiting) == mode.world_size:
                senders = [rank for rank in waiting if rank.cell == 0]
                groups = source.batch(message["step"], functools.partial(_pieces, ranks, senders))
                while waiting:
                    waiting.pop().tell({"rollouts": groups})
        elif message["op"] == "done":
            running.remove(sender)
        else:
            raise TrainingError(f"Training stopped: {sender} {message['reason']}.")


def _pieces(ranks: Ranks, senders: list[Rank], piece: int) -> list[bytes]:
    for rank in senders:
        rank.tell({"piece": piece})
    parts: dict[int, bytes] = {}
    while len(parts) < len(senders):
        if received := ranks.receive():
            sender, message = received.sender, received.message
            if message["op"] != "piece":
                raise TrainingError(f"Training stopped: {sender} {message['reason']}.")
            parts[sender.rank] = received.payload
    return [parts[rank] for rank in sorted(parts)]
