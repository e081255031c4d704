"""A rollout engine's start, and its loop over the supervisor's commands."""

import contextlib
import json

import torch

from unscathed import probe
from unscathed.core import wire
from unscathed.modes.placement import Placement
from unscathed.trainer import bugs
from unscathed.trainer.config import TrainConfig
from unscathed.trainer.model_files import model_file
from unscathed.trainer.rollout import PIECES
from unscathed.trainer.rollout.engine import Engine
from unscathed.trainer.rollout.pretrained import CONFIG


def main(argument: wire.Message) -> None:
    config, number = TrainConfig(**argument["config"]), argument["cell"]
    supervisor = wire.connect(argument["supervisor"])
    _, task = supervisor.ask({"role": "rank", "ticket": argument["ticket"]})
    probe.identify_engine(number)
    bugs.plant(config.bug, "engine")
    placement = Placement(config.mode, config.machines)
    device = f"cuda:{placement.gpu_of_engine(number, config.gpus)}" if config.gpus else "cpu"
    torch.use_deterministic_algorithms(bool(config.gpus))
    with model_file(config, CONFIG, argument["supervisor"]) as config:
        engine = Engine(config, json.loads(task), device)
    with contextlib.suppress(ConnectionError):
        _serve(engine, supervisor)


def _serve(engine: Engine, supervisor: wire.Channel) -> None:
    def reach(point: str) -> None:
        supervisor.send({"op": "stamp"})
        probe.point(point)

    supervisor.send({"op": "ready"})
    while True:
        command, data = supervisor.receive()
        if command["op"] == "abort":
            continue
        probe.begin_step(step := command["step"])
        answer = []
        if command["op"] == "load":
            engine.load(step, data, command["piece"], command["is_last"])
            if command["piece"] < PIECES - 1:
                reach("weight_sync")
        else:
            for group in command["groups"]:
                answer.append(engine.generate(step, group, lambda: reach("generate")))
                probe.served(step, engine.version, engine.digest(), group["samples"])
        supervisor.send({"op": "yes"}, json.dumps(answer).encode())
