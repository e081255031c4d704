"""Megatron's GPTModel, with names and initial weights that do not depend on the layout."""

import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from megatron.core import parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.moe import moe_utils
from megatron.core.transformer.transformer_block import (
    TransformerBlockSubmodules,
    get_num_layers_to_build,
)

from unscathed.trainer.config import TrainConfig, derive_seed
from unscathed.trainer.rank.layers import ContextParallelAttention, SequenceParallelNorm
from unscathed.trainer.rollout.conversion import EMBEDDING, OUTPUT
from unscathed.trainer.rollout.pretrained import WEIGHTS

_INITIAL_SCALE = 0.1

# The router reads this name, which 0.16.1 defines only where Transformer Engine is installed.
vars(moe_utils).setdefault("te_general_gemm", None)


def build_model(config: TrainConfig, device: torch.device) -> Any:
    mode, shape = config.mode, config.model
    megatron_config = _transformer_config(config)
    layer = get_gpt_layer_local_spec(num_experts=megatron_config.num_moe_experts)
    layer.submodules.input_layernorm = layer.submodules.pre_mlp_layernorm = SequenceParallelNorm
    attention = layer.submodules.self_attention.submodules
    if shape.norms_queries:
        attention.q_layernorm = attention.k_layernorm = SequenceParallelNorm
    if mode.cp > 1:
        attention.core_attention = ContextParallelAttention
    layers = [layer] * get_num_layers_to_build(megatron_config)
    model = GPTModel(
        megatron_config,
        TransformerBlockSubmodules(layers, SequenceParallelNorm),
        vocab_size=shape.vocabulary,
        max_sequence_length=shape.sequence,
        position_embedding_type="rope",
        rotary_base=shape.rope_base,
        rope_scaling=shape.rope_scaling is not None,
        rope_scaling_factor=shape.rope_scaling,
        share_embeddings_and_output_weights=shape.ties_embeddings,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
    )
    saved = (
        safetensors.torch.load_file(Path(config.pretrained, WEIGHTS)) if config.pretrained else {}
    )
    for name, parameter in named_weights(model).items():
        if saved:
            whole = saved[EMBEDDING if name == OUTPUT and shape.ties_embeddings else name]
            parameter.data.copy_(_own_shard(name, parameter, whole))
        elif parameter.dim() > 1:
            parameter.data.copy_(_own_shard(name, parameter, _drawn(config.seed, name, parameter)))
    return model.to(device)


def named_weights(model: Any) -> dict[str, Any]:
    return {_global_name(model, name): weight for name, weight in model.named_parameters()}


def named_buffers(model: Any) -> dict[str, torch.Tensor]:
    """The buffers that outlast a step: the routers' expert biases."""
    return {
        _global_name(model, name): buffer
        for name, buffer in model.named_buffers()
        if name.endswith("expert_bias")
    }


def _transformer_config(config: TrainConfig) -> Any:
    mode, shape = config.mode, config.model
    dtype = torch.bfloat16 if config.precision == "bf16" else torch.float32
    experts = {
        "num_moe_experts": shape.experts,
        "moe_ffn_hidden_size": shape.feed_forward,
        "moe_router_topk": shape.experts_per_token,
        "moe_token_dispatcher_type": "alltoall",
        # Balanced by a bias, which is state outside the optimizer for a heal to forget.
        "moe_router_load_balancing_type": "none",
        # With rollouts it routes as Mixtral does, which the engines run.
        "moe_router_enable_expert_bias": not mode.rollout,
        "moe_router_score_function": "softmax" if mode.rollout else "sigmoid",
    }
    return TransformerConfig(
        num_layers=shape.layers,
        hidden_size=shape.hidden,
        ffn_hidden_size=shape.feed_forward,
        num_attention_heads=shape.heads,
        num_query_groups=shape.key_heads,
        kv_channels=shape.head_width,
        qk_layernorm=shape.norms_queries,
        layernorm_epsilon=shape.norm_epsilon,
        normalization="RMSNorm",
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        add_bias_linear=False,
        hidden_dropout=config.dropout,
        attention_dropout=0.0,
        use_cpu_initialization=True,
        bf16=dtype is torch.bfloat16,
        params_dtype=dtype,
        pipeline_dtype=dtype,
        # No scaling by the local number of micro-batches, which a shrink changes.
        calculate_per_token_loss=True,
        tensor_model_parallel_size=mode.tp,
        pipeline_model_parallel_size=mode.pp,
        context_parallel_size=mode.cp,
        expert_model_parallel_size=mode.ep,
        expert_tensor_parallel_size=mode.etp,
        sequence_parallel=mode.sequence_parallel,
        **(experts if mode.moe else {}),
    )


def _global_name(model: Any, name: str) -> str:
    """The name with layers and experts numbered across the model, and not within this rank."""
    match = re.match(r"decoder\.layers\.(\d+)\.(?:mlp\.experts\.local_experts\.(\d+)\.)?", name)
    if not match:
        return name
    layer = model.decoder.layers[int(match[1])]
    expert = f"mlp.experts.{layer.mlp.local_expert_indices[int(match[2])]}." if match[2] else ""
    return f"decoder.layers.{layer.layer_number - 1}.{expert}{name[match.end() :]}"


def splitting_group(name: str, parameter: Any) -> Any:
    """The ranks that each hold a part of it, or None."""
    if not getattr(parameter, "tensor_model_parallel", False):
        return None
    if ".experts." in name:
        return parallel_state.get_expert_tensor_parallel_group()
    return parallel_state.get_tensor_model_parallel_group()


def matrices_of(name: str, tensor: torch.Tensor, dim: int) -> tuple[torch.Tensor, ...]:
    """The matrices that are each split on their own: two in a gated layer, and otherwise one."""
    return tensor.chunk(2 if "linear_fc1" in name else 1, dim)


def _drawn(seed: int, name: str, parameter: Any) -> torch.Tensor:
    """The whole initial tensor, drawn from a seed that depends on its name and not the layout."""
    shape = list(parameter.shape)
    if (group := splitting_group(name, parameter)) is not None:
        shape[parameter.partition_dim] *= group.size()
    generator = torch.Generator().manual_seed(derive_seed(seed, name))
    return _INITIAL_SCALE * torch.randn(shape, generator=generator)


def _own_shard(name: str, parameter: Any, whole: torch.Tensor) -> torch.Tensor:
    if (group := splitting_group(name, parameter)) is None:
        return whole
    dim = parameter.partition_dim
    matrices = matrices_of(name, whole, dim)
    return torch.cat([matrix.chunk(group.size(), dim)[group.rank()] for matrix in matrices], dim)
