"""The baseline's launcher: every rank in one world, and any loss ends the job."""

from collections import defaultdict

from unscathed import probe
from unscathed.trainer.checkpoints import Checkpoint, Checkpoints
from unscathed.trainer.config import TrainConfig, TrainingError
from unscathed.trainer.ranks import Ranks


def run_one_world(config: TrainConfig, ranks: Ranks, checkpoints: Checkpoints) -> None:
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
    while running:
        news = ranks.news()
        if news is None or news.sender not in running:
            continue
        sender, message = news.sender, news.message
        if message["op"] == "ready":
            sender.tell({"step": first_step}, start.shards[sender.rank] if start else b"")
        elif message["op"] == "shard":
            shards = unsaved[step := message["step"]]
            shards[sender.rank] = news.payload
            if len(shards) == mode.ranks_per_cell:
                with probe.saving(step):
                    checkpoints.save(Checkpoint(step, [shards[rank] for rank in sorted(shards)]))
                del unsaved[step]
        elif message["op"] == "done":
            running.remove(sender)
        else:
            raise TrainingError(f"Training stopped: {sender} {message['reason']}.")
