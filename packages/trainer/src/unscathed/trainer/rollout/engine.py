"""A rollout engine: a process that generates with Transformers and a KV cache."""

import contextlib
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import unscathed.trainer.rank  # noqa: F401 (sets the threads before torch loads)

# isort: split
import safetensors.torch
import torch
from transformers import DynamicCache, LlamaForCausalLM, MixtralForCausalLM, Qwen3ForCausalLM

from unscathed import probe
from unscathed.core import wire
from unscathed.modes.placement import Placement
from unscathed.trainer import bugs
from unscathed.trainer.config import TrainConfig, derive_seed
from unscathed.trainer.model_files import model_file
from unscathed.trainer.rollout import PIECES, digest_text
from unscathed.trainer.rollout.conversion import sum_of_digests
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


def _serve(engine: "Engine", supervisor: wire.Channel) -> None:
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


class Engine:
    def __init__(self, config: TrainConfig, task: dict[str, Any], device: str) -> None:
        self.version: int | None = None
        self._seed, self._task, self._device = config.seed, task, device
        model = _build_model(config).requires_grad_(False).eval()
        for parameter in model.parameters() if config.precision == "bf16" else ():
            # Not the whole model, since the rotary frequencies must keep their precision.
            parameter.data = parameter.data.bfloat16()
        self._model = model.to(device)
        # Transformers has renamed it.
        is_new = "cache" in inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if is_new else "past_key_values"
        self._weights: dict[str, torch.Tensor] = {}
        for name, weight in self._model.named_parameters():
            stacked = (
                {f"{name}/{expert}": own for expert, own in enumerate(weight)}
                if weight.dim() == 3
                else None
            )
            self._weights |= stacked or {name: weight}

    def load(self, version: int, data: bytes, piece: int, is_last: bool) -> None:
        """In place, as real engines do, so it has no version until the last piece is in."""
        self.version = None
        for name, tensor in safetensors.torch.load(data).items():
            self._weights[name].copy_(tensor)
        self.version = version if is_last else None

    def digest(self) -> str:
        return digest_text([sum_of_digests(self._weights)])

    @torch.inference_mode()
    def generate(
        self, step: int, group: dict[str, Any], on_token: Callable[[], None]
    ) -> dict[str, Any]:
        """Logits change with a batch's shape. So a batch is one group, and no row leaves early."""
        allowed, length = torch.tensor(self._task["allowed"]), self._task["new_tokens"]
        seeds = (derive_seed(self._seed, "sample", step, sample) for sample in group["samples"])
        draws = torch.stack(
            [torch.rand(length, generator=torch.Generator().manual_seed(s)) for s in seeds]
        )
        tokens, columns = torch.tensor([group["prompt"]] * len(draws)), []
        cache = {self._cache_argument: DynamicCache()}
        for draw in draws.T:
            output = self._model(tokens.to(self._device), **cache, use_cache=True, logits_to_keep=1)
            log_p = output.logits[:, -1].cpu()[:, allowed].float().log_softmax(-1)
            choice = (log_p.exp().cumsum(-1)[:, :-1] <= draw[:, None]).sum(-1, keepdim=True)
            tokens = allowed[choice]
            columns.append((tokens, log_p.gather(1, choice)))
            on_token()
        rows, log_ps = (torch.cat(parts, dim=1).tolist() for parts in zip(*columns, strict=True))
        ends = [[*row, self._task["end"]].index(self._task["end"]) + 1 for row in rows]
        return {
            "completions": [row[:end] for row, end in zip(rows, ends, strict=True)],
            "log_probabilities": [row[:end] for row, end in zip(log_ps, ends, strict=True)],
        }


def _build_model(config: TrainConfig) -> Any:
    shape = config.model
    kind: Any = MixtralForCausalLM
    settings = {
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.feed_forward,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.key_heads,
        "num_local_experts": shape.experts,
        "num_experts_per_tok": shape.experts_per_token,
        "rms_norm_eps": shape.norm_epsilon,
        "rope_parameters": {"rope_type": "default", "rope_theta": shape.rope_base},
    }
    if config.pretrained:
        # Its own configuration, so that a mistake in our reading of it shows as a mismatch.
        settings = json.loads(Path(config.pretrained, CONFIG).read_bytes())
        kind = Qwen3ForCausalLM if settings["model_type"] == "qwen3" else LlamaForCausalLM
    return kind(kind.config_class.from_dict(settings, attn_implementation="eager"))
