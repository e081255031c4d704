"""Simulated timings of a job."""

import json
import random

USUAL = {"data": 0.002, "forward": 0.03, "backward": 0.06, "optimizer": 0.008}


def simulate(cells=4, ranks=1, steps=range(40), change=None, noise=0.02, life="a", seed=0):
    """`change(record)` edits what a rank does. Each then waits for the slowest, as in real life."""
    draw, records = random.Random(seed), []
    for step in steps:
        in_step = []
        for cell in range(cells) if isinstance(cells, int) else cells:
            for rank in range(ranks):
                record = {
                    "event": "timings",
                    "format": 1,
                    "life": f"{life}{cell}.{rank}",
                    "cell": cell,
                    "rank": rank,
                    "shard": f"pp{rank}",
                    "step": step,
                    "start": 1000.0 + step,
                    "tokens": 4096,
                    "squares": 4096**2,
                    "dropped": {},
                    "stages": {s: t * draw.lognormvariate(0, noise) for s, t in USUAL.items()},
                }
                if change:
                    change(record)
                in_step.append(record)
        seconds = max(sum(record["stages"].values()) for record in in_step) + 0.005
        for record in in_step:
            record["seconds"] = seconds
            record["groups"] = {"all": seconds - sum(record["stages"].values())}
        records += in_step
    return records


def slowing(stage, factor, cell=1, rank=0, when=lambda step: True):
    def change(record):
        if cell in (None, record["cell"]) and record["rank"] == rank and when(record["step"]):
            record["stages"][stage] *= factor

    return change


def store(folder, records):
    folder.mkdir(parents=True, exist_ok=True)
    for record in records:
        with (folder / "cell{cell}_rank{rank}_{life}.jsonl".format_map(record)).open("a") as file:
            file.write(json.dumps(record) + "\n")
    return folder


def named(analysis):
    return {(one.cell, one.rank, one.stage, one.cause) for one in analysis.stragglers}
