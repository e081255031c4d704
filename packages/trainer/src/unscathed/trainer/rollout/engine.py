"""A rollout engine: a process that generates with Transformers and a KV cache."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from transformers import DynamicCache, LlamaForCausalLM, MixtralForCausalLM, Qwen3ForCausalLM

from unscathed.trainer.config import TrainConfig, derive_seed
from unscathed.trainer.rollout import digest_text
from unscathed.trainer.rollout.conversion import sum_of_digests
from unscathed.trainer.rollout.pretrained import CONFIG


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
            if weight.dim() == 3:
                self._weights |= {f"{name}/{expert}": own for expert, own in enumerate(weight)}
            else:
                self._weights[name] = weight

    def load(self, version: int, data: bytes, piece: int, is_last: bool) -> None:
        """Copy in a piece of the weights. The engine has no version until the last piece is in."""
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
        """Sample a group's completions as one batch."""
        # Logits change with a batch's shape, so no row leaves early.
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
