"""Between Transformers' names and layouts for whole tensors, and Megatron's."""

import contextlib
import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from unscathed.core import digest
from unscathed.core.errors import UnreadableError
from unscathed.modes.models import ModelShape

EMBEDDING, OUTPUT = "embedding.word_embeddings.weight", "output_layer.weight"
_OUTSIDE_LAYERS = {
    EMBEDDING: "model.embed_tokens.weight",
    "decoder.final_layernorm.weight": "model.norm.weight",
    OUTPUT: "lm_head.weight",
}
_QKV, _GATED = "self_attention.linear_qkv", "mlp.linear_fc1"
_IN_A_LAYER = {
    "input_layernorm": ["input_layernorm"],
    _QKV: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "self_attention.q_layernorm": ["self_attn.q_norm"],
    "self_attention.k_layernorm": ["self_attn.k_norm"],
    "self_attention.linear_proj": ["self_attn.o_proj"],
    "pre_mlp_layernorm": ["post_attention_layernorm"],
    _GATED: ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.linear_fc2": ["mlp.down_proj"],
    "mlp.router": ["mlp.gate"],
}
_EXPERTS = {"linear_fc1": "gate_up_proj", "linear_fc2": "down_proj"}


def exported(
    name: str, whole: torch.Tensor, shape: ModelShape
) -> Iterator[tuple[str, torch.Tensor]]:
    """A Megatron tensor under Transformers' names. `NAME/N` is the N-th of a stack of experts."""
    match = re.fullmatch(r"decoder\.layers\.(\d+)\.(?:mlp\.experts\.(\d+)\.)?(.+)\.weight", name)
    if match is None:
        if name != OUTPUT or not shape.ties_embeddings:
            yield _OUTSIDE_LAYERS[name], whole
        return
    layer, expert, module = f"model.layers.{match[1]}", match[2], match[3]
    if expert is not None:
        yield f"{layer}.mlp.experts.{_EXPERTS[module]}/{expert}", whole
        return
    if module == _QKV:
        # Megatron keeps each key and value next to the queries that share them.
        rows = [shape.heads // shape.key_heads * shape.head_width, *[shape.head_width] * 2]
        grouped = whole.view(shape.key_heads, -1, shape.hidden).split(rows, dim=1)
        parts = [part.flatten(0, 1) for part in grouped]
    else:
        parts = list(whole.chunk(len(_IN_A_LAYER[module])))
    for theirs, part in zip(_IN_A_LAYER[module], parts, strict=True):
        yield f"{layer}.{theirs}.weight", part


def sum_of_digests(tensors: Mapping[str, torch.Tensor]) -> int:
    """A digest of named tensors. It is a sum, so that ranks can add up theirs in any order."""
    named = (f"{name} {digest(tensor.detach())}".encode() for name, tensor in tensors.items())
    return sum(int.from_bytes(hashlib.sha256(text).digest()[:16], "big") for text in named)


def convert_checkpoint(source: Path, destination: Path, shape: ModelShape) -> None:
    with contextlib.ExitStack() as stack:
        files: dict[str, Any] = {}
        for path in sorted(source.glob("model*.safetensors")):
            try:
                file = stack.enter_context(safetensors.safe_open(path, "pt"))
            except safetensors.SafetensorError as error:
                raise UnreadableError(f"{path} is cut or damaged: {error}.") from None
            files |= dict.fromkeys(file.keys(), file)

        def read(name: str, *size: int) -> torch.Tensor:
            if name not in files:
                raise UnreadableError(f"No model*.safetensors in {source} holds {name}.")
            tensor: torch.Tensor = files[name].get_tensor(name)
            if tensor.shape != size:
                raise UnreadableError(
                    f"{name} in {source} has another shape than its config gives."
                )
            return tensor

        converted = {}
        for ours, theirs in _OUTSIDE_LAYERS.items():
            if ours != OUTPUT or not shape.ties_embeddings:
                rows = [shape.vocabulary] if ours in (EMBEDDING, OUTPUT) else []
                converted[ours] = read(theirs, *rows, shape.hidden)
        for layer in range(shape.layers):
            for module, sizes in _sizes(shape).items():
                names = (f"model.layers.{layer}.{theirs}.weight" for theirs in _IN_A_LAYER[module])
                parts = [read(name, *size) for name, size in zip(names, sizes, strict=True)]
                if module == _QKV:
                    grouped = [part.view(shape.key_heads, -1, shape.hidden) for part in parts]
                    parts = [torch.cat(grouped, dim=1).flatten(0, 1)]
                converted[f"decoder.layers.{layer}.{module}.weight"] = torch.cat(parts)
        safetensors.torch.save_file(converted, destination)


def _sizes(shape: ModelShape) -> dict[str, list[tuple[int, ...]]]:
    hidden, width = shape.hidden, shape.head_width
    queries, keys = shape.heads * width, shape.key_heads * width
    norms = ("self_attention.q_layernorm", "self_attention.k_layernorm")
    return {
        "input_layernorm": [(hidden,)],
        _QKV: [(queries, hidden), (keys, hidden), (keys, hidden)],
        **{norm: [(width,)] for norm in norms if shape.norms_queries},
        "self_attention.linear_proj": [(hidden, queries)],
        "pre_mlp_layernorm": [(hidden,)],
        _GATED: [(shape.feed_forward, hidden)] * 2,
        "mlp.linear_fc2": [(hidden, shape.feed_forward)],
    }
