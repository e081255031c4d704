"""What is trained: the next token of a text, or GRPO on rollouts.

`micro_batch` returns sample ids and tensors that are [sample, position]. On the last pipeline
stage, `forward` returns each position's loss.
"""

import json
import math
from typing import Any

import torch
from megatron.core import parallel_state

from unscathed import probe
from unscathed.trainer.config import MICRO_BATCH_SIZE, MICRO_BATCHES, TrainConfig
from unscathed.trainer.rank.batches import Batches

Batch = dict[str, torch.Tensor]

_CLIP = 0.2
# It also keeps a gradient when all of a group's rewards are alike.
_ENTROPY_BONUS = 0.02
_NEVER_SAMPLED = -1e4


class Text:
    def __init__(self, config: TrainConfig, corpus: bytes) -> None:
        tokens = torch.frombuffer(bytearray(corpus), dtype=torch.uint8)
        sequence = config.model.sequence
        # Each window has one token more, for the last label.
        self._windows = tokens.unfold(0, sequence + 1, sequence)
        self.batches = Batches(len(self._windows), MICRO_BATCHES * MICRO_BATCH_SIZE, config.seed)
        self._upcoming: list[tuple[str, int]] = []

    def begin_step(self, rollouts: None) -> None:
        self._upcoming = self.batches.upcoming()

    def micro_batch(self, index: int) -> tuple[list[str], Batch]:
        samples = self._upcoming[index * MICRO_BATCH_SIZE : (index + 1) * MICRO_BATCH_SIZE]
        text = self._windows[[window for _, window in samples]].long()
        return [name for name, _ in samples], {"tokens": text[:, :-1], "labels": text[:, 1:]}

    def forward(self, model: Any, batch: Batch, index: int) -> torch.Tensor:
        output: torch.Tensor = model(batch["tokens"], None, None, labels=batch["labels"])
        return output


class Grpo:
    """GRPO on rollouts. A micro-batch is the group of samples for one prompt."""

    def __init__(self, config: TrainConfig, task: bytes) -> None:
        facts, shape, tp = json.loads(task), config.model, config.mode.tp
        self.batches = Batches(facts["problems"], MICRO_BATCHES, config.seed)
        self._sequence, self._padding = shape.sequence, facts["end"]
        bias = torch.full([shape.vocabulary], _NEVER_SAMPLED)
        bias[facts["allowed"]] = 0
        self._bias = bias.chunk(tp)[parallel_state.get_tensor_model_parallel_rank()]
        self._groups: list[dict[str, Any]] = []

    def begin_step(self, rollouts: list[dict[str, Any]]) -> None:
        self._groups = rollouts
        rewards = [reward for group in rollouts for reward in group["rewards"]]
        probe.metric("reward", math.fsum(rewards) / len(rewards))

    def micro_batch(self, index: int) -> tuple[list[str], Batch]:
        group = self._groups[index]
        rows, start = len(group["samples"]), len(group["prompt"])
        text = torch.full([rows, self._sequence + 1], self._padding)
        text[:, :start] = torch.tensor(group["prompt"])
        batch = {
            name: torch.zeros(rows, self._sequence)
            for name in ("sampled", "advantages", "engine_log_p")
        }
        for row, completion in enumerate(group["completions"]):
            text[row, start : start + len(completion)] = torch.tensor(completion)
            labelled = slice(start - 1, start - 1 + len(completion))
            batch["sampled"][row, labelled] = 1
            batch["advantages"][row, labelled] = group["advantages"][row]
            batch["engine_log_p"][row, labelled] = torch.tensor(group["log_probabilities"][row])
        return group["samples"], {"tokens": text[:, :-1], "labels": text[:, 1:], **batch}

    def forward(self, model: Any, batch: Batch, index: int) -> torch.Tensor:
        output: torch.Tensor = model(batch["tokens"], None, None)
        if not parallel_state.is_pipeline_last_stage():
            return output
        logits = (output.float() + self._bias.to(output.device)).transpose(0, 1).contiguous()
        log_p = (
            -model.module.compute_language_model_loss(batch["labels"], logits) * batch["sampled"]
        )
        probe.state("other", {"log_p": log_p}, micro_batch=index)
        ratio = (log_p - batch["engine_log_p"]).exp()
        gain = batch["advantages"] - _ENTROPY_BONUS * (1 + batch["engine_log_p"])
        objective = torch.minimum(ratio * gain, ratio.clamp(1 - _CLIP, 1 + _CLIP) * gain)
        return -objective * batch["sampled"]
