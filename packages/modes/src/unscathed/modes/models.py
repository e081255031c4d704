"""The reference trainer's models, and whether a layout can split them."""

from dataclasses import dataclass

from unscathed.core.errors import UsageError
from unscathed.core.text import listing, unknown
from unscathed.modes.layout import FTTestMode


@dataclass(frozen=True)
class ModelShape:
    layers: int
    hidden: int
    feed_forward: int
    heads: int
    experts: int
    experts_per_token: int
    sequence: int
    vocabulary: int
    key_heads: int
    head_width: int
    rope_base: float = 10_000.0
    # The factor of Llama 3's scaling of the rotary frequencies.
    rope_scaling: float | None = None
    norm_epsilon: float = 1e-5
    norms_queries: bool = False
    ties_embeddings: bool = False


MODELS = {
    "tiny": ModelShape(
        layers=4,
        hidden=32,
        feed_forward=64,
        heads=4,
        experts=4,
        experts_per_token=2,
        sequence=48,
        vocabulary=256,
        key_heads=4,
        head_width=8,
    )
}


def model_shape(name: str) -> ModelShape:
    if name.lower() not in MODELS:
        hint = "A pretrained one needs a mode that ends in _real_rollout_dense."
        raise UsageError(f"{unknown('model', name, MODELS)} {hint}")
    return MODELS[name.lower()]


def require_splittable(mode: FTTestMode, model: ModelShape) -> None:
    # Context parallelism gives each rank two chunks, which sequence parallelism splits again.
    tokens_per_unit = max(2 if mode.cp > 1 else 1, mode.tp if mode.sequence_parallel else 1)
    splits = (
        ("tp", model.heads, f"{model.heads} attention heads"),
        ("tp", model.key_heads, f"{model.key_heads} key heads"),
        ("tp", model.feed_forward, f"{model.feed_forward} hidden units"),
        ("tp", model.vocabulary, f"a vocabulary of {model.vocabulary}"),
        ("pp", model.layers, f"{model.layers} layers"),
        ("ep", model.experts, f"{model.experts} experts"),
        ("etp", model.feed_forward, f"an expert's {model.feed_forward} hidden units"),
        (
            "cp",
            model.sequence // tokens_per_unit,
            f"{model.sequence} tokens, {tokens_per_unit} at a time,",
        ),
    )
    for axis, total, what in splits:
        size = getattr(mode, axis)
        if total % size:
            fitting = listing((n for n in range(1, total + 1) if total % n == 0), "or")
            raise UsageError(
                f"Mode '{mode.name}' splits {what} over {axis}={size}. "
                f"Use {axis} {fitting}, or another model."
            )
