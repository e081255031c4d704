"""From a mode's name to its layout."""

import re

from unscathed.core.errors import UsageError
from unscathed.core.text import listing
from unscathed.modes.layout import AXES, ROLLOUTS, FTTestMode
from unscathed.modes.machine import Machine
from unscathed.modes.models import model_shape, require_splittable

PRESETS = {
    "dp2": "two cells of one rank",
    "dp2_cp2_pp2": "context and pipeline parallelism",
    "dp2_cp2_tp2_ep2": "mixture of experts, with tensor and sequence parallelism",
    "dp4_cp2": "four cells, so that several survive a fault",
    "dp2_cp2_real_rollout": "reinforcement learning with live engines, on the tiny mixture",
    "dp2_cp2_real_rollout_dense": "the same on a pretrained model; also called real_rollout_dense",
    "6node_dp4_cp2_tp2_pp2_ep2_etp2": "every axis: four cells of eight ranks, and two spare nodes",
}
_ALIASES = {"real_rollout_dense": "dp2_cp2_real_rollout_dense"}


def parse_mode(name: str) -> FTTestMode:
    sizes: dict[str, int] = {}
    whole = _ALIASES.get(name.strip().lower(), name.strip().lower())
    if match := re.match(r"([0-9]{1,6})node_", whole):
        sizes["nodes"], whole = int(match[1]), whole[match.end() :]
    rollout = next((kind for kind, suffix in ROLLOUTS.items() if whole.endswith(suffix)), None)
    for piece in whole.removesuffix(ROLLOUTS.get(rollout or "", "")).split("_"):
        match = re.fullmatch(r"([a-z]+)([0-9]{1,6})", piece)
        if not match or match[1] not in AXES:
            raise UsageError(
                f"Mode {name[:100]!r} has {piece[:100]!r} where an axis and its size belong. Join "
                f"sizes of {listing(AXES)} with underscores, as in {listing(PRESETS, 'or')}."
            )
        if match[1] in sizes:
            raise UsageError(f"Mode {name[:100]!r} gives {match[1]} twice. Keep one.")
        sizes[match[1]] = int(match[2])
    return FTTestMode(**sizes, rollout=rollout)


def resolve_mode(mode: str | FTTestMode, *, model: str | None = "tiny") -> FTTestMode:
    """The layout for a name such as `dp3_tp2_pp2`, if this machine can run it on `model`.

    Pass `model=None` for a trainer of your own, whose model unscathed does not know.
    """
    layout = splittable_mode(mode, model)
    Machine.this().require_room(layout)
    return layout


def splittable_mode(mode: str | FTTestMode, model: str | None) -> FTTestMode:
    """As `resolve_mode`, without asking whether this machine has room."""
    layout = parse_mode(mode) if isinstance(mode, str) else mode
    # A pretrained model's shape is known only once it has been fetched.
    if model is not None and layout.rollout != "dense":
        require_splittable(layout, model_shape(model))
    return layout
